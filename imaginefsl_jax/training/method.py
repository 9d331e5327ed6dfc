"""What a method tells the loop. The loop never asks which method it runs."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.weights import Frozen

Batch = dict[str, Any]
Metrics = dict[str, jax.Array]


class Method(nnx.Module):
    """A module that holds everything a step needs: `nnx.Param`s to train, buffers, and `Frozen` weights.

    A step runs `augment` and `encode` once, then `loss`, `optimizer` and `after_update` for each trial.
    Numbers that trials differ in are `Frozen` arrays, so that the trials share one compilation.
    """

    repeats_work = False  # whether `loss` does much that is the same for every chunk

    def __init__(self, steps: int) -> None:
        self.steps = Frozen(jnp.int32(steps))

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        """Random work on the whole batch. `batch["keys"]` has a key for each example; `key` is for the batch."""
        return batch

    def encode(self, chunk: Batch) -> Batch:
        """Work on part of the batch that needs only frozen weights, so all trials can share it."""
        return chunk

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        """The loss and any statistics, each a mean over the chunk's examples. It may update buffers."""
        raise NotImplementedError

    def optimizer(self, step: jax.Array) -> optax.GradientTransformation:
        """The optimizer with this step's rates. It sees parameters as a flat dict with dotted names."""
        raise NotImplementedError

    def after_update(self, statistics: Metrics, step: jax.Array) -> Metrics:
        """Updates buffers from the new parameters and the batch's statistics, and returns the scalars to log."""
        return statistics

    def example_bytes(self) -> int:
        """Roughly the working memory that one example needs. Zero keeps the batch whole, as batch norm needs."""
        return 0

    def result(self) -> StoredModel:
        """What the run leaves in `model/`."""
        raise NotImplementedError

    def cosine(self, start: Any, end: Any, step: jax.Array) -> jax.Array:
        """Half a cosine wave from `start` at the first step to `end` after the last."""
        return end + (start - end) * optax.cosine_decay_schedule(1.0, 1)(step / self.steps[...])
