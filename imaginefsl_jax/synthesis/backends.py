"""What the stages need from a text or image model."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from imaginefsl_jax.errors import UserError

Result_co = TypeVar("Result_co", covariant=True)


@dataclasses.dataclass(frozen=True)
class Request:
    prompt: str
    seed: int


class Backend(Protocol[Result_co]):
    """A model that loads or connects on its first request, so a stage with nothing to do costs nothing."""

    def generate(self, requests: Sequence[Request], save: Callable[[int, Result_co], None]) -> dict[int, str]:
        """Calls `save(position, result)` as each result arrives, and returns why the other positions have none."""

    def close(self) -> None:
        """Frees the model's memory or connections. A later request opens them again."""


def parse_options(text: str, key: str) -> dict[str, Any]:
    """A setting that holds further arguments for a model as a JSON object."""
    try:
        options = json.loads(text or "{}")
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise UserError(f"""--config.{key}.options must be a JSON object, such as '{{"top_p": 0.9}}'.""")
    return options
