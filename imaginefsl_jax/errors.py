"""Mistakes that a user can put right."""

import difflib
import importlib
from collections.abc import Collection, Sequence
from types import ModuleType


class UserError(Exception):
    """The message names the cause and the remedy; the command line shows it without a traceback."""


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional module, or names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f'This needs {error.name or module}, which is not installed. In the checkout, run: pip install ".[{extra}]"'
        ) from error


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Refuses a value that is not among the choices, suggesting the nearest."""
    if value in choices:
        return
    # A dotted choice is also found by its last part: `shot` suggests `data.shots`.
    spellings = {choice.rpartition(".")[2]: choice for choice in choices} | {choice: choice for choice in choices}
    nearest = difflib.get_close_matches(value, list(spellings), n=1)
    hint = f" Did you mean {spellings[nearest[0]]}?" if nearest else ""
    raise UserError(f"Unknown {what} {value!r}.{hint} The choices are: {', '.join(sorted(choices))}.")


def abridged(items: Sequence[str], limit: int = 8) -> str:
    """The first few of `items`, for a message."""
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")
