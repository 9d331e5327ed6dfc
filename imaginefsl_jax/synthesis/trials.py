"""One trial call to each model, so that a mistake in a late stage shows before the early ones are paid for."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from PIL import Image

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.synthesis import wording
from imaginefsl_jax.synthesis.backends import Backend, Request
from imaginefsl_jax.synthesis.replies import Reply, without_thoughts
from imaginefsl_jax.synthesis.verdicts import is_black, thumbnail

Result = TypeVar("Result")
logger = logging.getLogger(__name__)

TEXT_PROMPT = wording.example_prompt("a teapot", {"attributes": "curved spout", "viewpoints": "side view"})
IMAGE_PROMPT = "A photo of a teapot on a table."
# A safety checker now and then blacks out a harmless picture, which must not stop every run.
_SEEDS = 3


@dataclasses.dataclass
class TriedFirst(Generic[Result]):
    """A back end whose first request waits for a trial of it and of those of the later stages.

    A run that has nothing left to make therefore tries nothing.
    """

    backend: Backend[Result]
    key: str  # of its settings
    prompt: str
    fault: Callable[[Result], str]  # what is wrong with a result, if anything
    later: "TriedFirst | None" = None
    _passed: bool = False

    def generate(self, requests: Sequence[Request], save: Callable[[int, Result], None]) -> dict[int, str]:
        if requests and not self._passed:
            self._try()
        return self.backend.generate(requests, save)

    def close(self) -> None:
        self.backend.close()

    def _try(self) -> None:
        logger.info("Trying the model of --config.%s with one call.", self.key)
        for seed in range(_SEEDS):
            results: dict[int, Result] = {}
            failures = self.backend.generate([Request(self.prompt, seed)], results.__setitem__)
            trouble = failures[0] if failures else self.fault(results[0])
            if failures or not trouble:
                break
        if trouble:
            raise UserError(
                f"The model of --config.{self.key} failed a trial call: {trouble}. Nothing more was asked for. "
                "Put that right, and run the command again."
            )
        if self.later:
            self.close()  # One model is in memory at a time.
            with contextlib.closing(self.later):
                self.later._try()
        self._passed = True


def tried_for_text(backend: Backend[Reply], key: str, later: TriedFirst | None) -> TriedFirst[Reply]:
    def fault(reply: Reply) -> str:
        if reply.cut_off and not without_thoughts(reply):
            return f"its thoughts used up --config.{key}.max_tokens, of which a reasoning model needs thousands"
        return ""

    return TriedFirst(backend, key, TEXT_PROMPT, fault, later)


def tried_for_images(backend: Backend[Image.Image]) -> TriedFirst[Image.Image]:
    def fault(image: Image.Image) -> str:
        if is_black(thumbnail(image)):
            return "its pictures are black, as when float16 overflows and --config.local.dtype must be float32"
        return ""

    return TriedFirst(backend, "images", IMAGE_PROMPT, fault)
