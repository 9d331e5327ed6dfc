"""One setting: its default with its meaning and its range, and how a user's value is read into it."""

import ast
import dataclasses
import math
import os
from collections.abc import Iterable
from typing import Any

from ml_collections import FieldReference

from imaginefsl_jax.errors import UserError, check_choice

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}
# Whole numbers reach the devices as int32.
_LARGEST_WHOLE = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers that a setting, or each item of a list, may be. Infinity needs `most=math.inf`."""

    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None

    def holds(self, number: float) -> bool:
        return (
            (isinstance(number, int) or math.isfinite(number) or number == self.most)
            and (self.least is None or number >= self.least)
            and (self.above is None or number > self.above)
            and (self.most is None or number <= self.most)
            and (self.below is None or number < self.below)
        )

    def __str__(self) -> str:
        most = None if self.most == math.inf else self.most
        if self.least is not None and most is not None:
            return f"between {self.least} and {most}"
        bounds = {"at least": self.least, "above": self.above, "at most": most, "below": self.below}
        return " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound is not None)


POSITIVE, NOT_NEGATIVE, COUNT = Range(above=0), Range(least=0), Range(least=1)
SHARE, DROP_RATE = Range(least=0, most=1), Range(least=0, below=1)


class Setting(FieldReference):
    """A value in a config that knows what it means and what it may be. Reading the config gives the plain value.

    Args:
        default: The value. A type instead, such as `int`, leaves it None for the job to work out.
        meaning: The sentence that `--help` shows.
        allowed: A range of numbers, or the words to choose from.
        place: Makes this a main input, which the short form of a command gives by position, counted from 1.
        optional: Whether the short form may leave this main input out.
        collects: Whether keys that the config lacks are added to this text, as KEY=VALUE words.
    """

    def __init__(
        self,
        default: Any,
        meaning: str = "",
        allowed: Range | tuple[str, ...] = (),
        *,
        place: int = 0,
        optional: bool = False,
        collects: bool = False,
    ) -> None:
        self.automatic = isinstance(default, type)
        self.default = None if self.automatic else default
        self.meaning, self.allowed = meaning, allowed
        self.place, self.optional, self.collects = place, optional, collects
        super().__init__(self.default, default if self.automatic else type(default))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)  # The base class would restore only its own attributes in a copy.

    def set(self, value: Any, type_safe: bool = True) -> None:
        if self.get_type() is tuple and value is not None and not isinstance(value, FieldReference):
            value = _items(value, self.default)
        super().set(plain(value), type_safe)

    def check(self, key: str, value: Any) -> None:
        """Refuses a value, or an item of a list, that this setting may not have."""
        if value is None and self.automatic:
            return
        kind = self.get_type()
        if kind in (tuple, list):
            kind = type(self.default[0]) if self.default else object
        for item in value if isinstance(value, tuple | list) else [value]:
            fits = isinstance(item, (int | float) if kind is float else kind)
            if not fits or (isinstance(item, bool) and kind in (int, float)):
                raise UserError(f"{key} must be {describe(kind)}, not {item!r}.")
            if isinstance(self.allowed, Range):
                if not self.allowed.holds(item):
                    raise UserError(f"{key} must be {self.allowed}, not {item}.")
                if kind is int and item > _LARGEST_WHOLE:
                    raise UserError(f"{key} must be at most {_LARGEST_WHOLE}, not {item}.")
            elif self.allowed:
                check_choice(key, item, self.allowed)


def plain(value: Any) -> Any:
    """Python's own value for a path, or for the numbers and arrays of NumPy and its like."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def as_typed(value: Any) -> str:
    """The text that `convert` reads as this value."""
    value = plain(value)
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def is_truth(word: str) -> bool:
    return word.lower() in _TRUTH


def convert(value: Any, kind: type, default: Any) -> Any:
    """`value` as a setting of this kind, reading text as it is typed in a command."""
    if value is None and default is not None:
        if kind is str:
            return ""
        raise TypeError(value)
    if kind in (tuple, list) and value is not None:
        return kind(_items(value, default))
    if not isinstance(value := plain(value), str):
        return value
    if kind in (str, type(None)):
        return _at_home(value)
    if value == "None" and default is None:
        return None
    return _TRUTH[value.lower()] if kind is bool else kind(value)


def describe(kind: type) -> str:
    return _KINDS.get(kind, "a list with commas between its values")


def _items(value: Any, default: Any) -> tuple[Any, ...]:
    """The items of a list, of text with commas, or of a single value."""
    numbers = bool(default) and not isinstance(default[0], str)
    if isinstance(value, str) and (numbers or not os.path.exists(_at_home(value))):
        text = value.strip()
        text = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
        value = [part.strip(" '\"") for part in text.split(",") if part.strip()]
    value = plain(value)
    items = map(plain, value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    read = ast.literal_eval if numbers else _at_home
    return tuple(read(item) if isinstance(item, str) else item for item in items)


def _at_home(text: str) -> str:
    # Shells leave the ~ of `--config.key=~/photos` as it is.
    return os.path.expanduser(text) if text.startswith("~/") else text
