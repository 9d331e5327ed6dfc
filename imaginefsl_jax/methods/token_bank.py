"""A shortcut for training on a frozen tower: the tokens of each augmented picture are kept, and used several times.

A run is a series of rounds. A round encodes some of the usual batches, training on each as it comes, and then trains on
them again in new orders. So the bank's size does not depend on the set's, and a resumed run can fill it again.
"""

import contextlib
import dataclasses
import itertools
import logging
import math
from collections.abc import Generator
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax.augment.recipes import few_shot
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.inference import compiled
from imaginefsl_jax.inputs.order import random_stream
from imaginefsl_jax.methods.classifier import Classifier
from imaginefsl_jax.methods.mixed_training import MixedTraining, mixed_batches
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.training.method import Batch

_STORED = np.dtype(np.float16)
_MOST_BYTES = 2**31  # on all hosts together, so that their number does not change the result
_logger = logging.getLogger(__name__)


class BankTraining(MixedTraining):
    """Takes tokens in place of pixels. The adapter is then most of the work, so it sees only some of the patches."""

    def __init__(self, classifier: Classifier, task: Task, config: ConfigDict, steps: int) -> None:
        if type(classifier).encode is not Classifier.encode:
            raise UserError(
                f"{classifier.kind} does not train on a frozen tower's tokens, so it cannot use a bank of them. "
                "Remove the bank settings, or use --config=finetune_bank."
            )
        super().__init__(classifier, task, config, steps)
        self.patches = math.ceil(config.bank.patch_share * (task.clip.config.tokens - 1))

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        def some_patches(key: jax.Array, tokens: jax.Array) -> jax.Array:
            return jnp.concatenate([tokens[:1], jax.random.choice(key, tokens[1:], (self.patches,), replace=False)])

        return batch | {"tokens": jax.vmap(some_patches)(batch["keys"], batch["tokens"])}

    def encode(self, chunk: Batch) -> Batch:
        rest = {name: chunk[name] for name in ("label", "weight", "keys")}
        return rest | {"features": {"tokens": chunk["tokens"].astype(jnp.float32)}}


class _FrozenPass(nnx.Module):
    def __init__(self, task: Task, config: ConfigDict, batch_size: int) -> None:
        self.tower, self.augments = task.clip.image, config.augment
        self.chunks = sharding.count_chunks(batch_size, self.tower.forward_bytes(), config.chunk_size)

    def tokens(self, pixels: jax.Array, seed: jax.Array, number: jax.Array) -> jax.Array:
        if self.augments:
            # The loop makes a step's keys from the same seed, so these go one level deeper.
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), number), 3)
            pixels = few_shot(jax.random.split(key, len(pixels)), pixels)
        return sharding.map_chunks(self.tower, pixels, self.chunks).astype(_STORED)


@dataclasses.dataclass(frozen=True)
class TokenBank:
    task: Task
    config: ConfigDict
    batch_size: int
    size: int  # in batches
    uses: int

    @classmethod
    def plan(cls, task: Task, config: ConfigDict, batch_size: int, steps: int, steps_of_a_pass: int) -> Self:
        """`steps` is the length of the shortest trial, in which every picture should still have its turn."""
        batch_bytes = batch_size * task.clip.config.tokens * task.clip.config.output * _STORED.itemsize
        size, uses = min(config.bank.batches, max(1, _MOST_BYTES // batch_bytes)), config.bank.uses
        if size < steps_of_a_pass:
            uses = min(uses, max(1, steps // steps_of_a_pass))
        megabytes = size * batch_bytes / 1e6
        _logger.info("The bank holds %d batches of tokens (%.0f MB), and each is used %d times.", size, megabytes, uses)
        return cls(task, config, batch_size, size, uses)

    def batches(self, first_step: int, rows: slice) -> Generator[Batch, None, None]:
        """Examples change places only with those in the same row of other batches.

        So none leaves its host, and real and generated ones still alternate.
        """
        round_steps = self.size * self.uses
        first_round = first_step // round_steps
        bank: Batch = {}
        with contextlib.closing(self._fresh(first_round * self.size, rows)) as fresh:
            for step in itertools.count(first_round * round_steps):
                slot, is_first_use = step % self.size, step % round_steps < self.size
                if is_first_use:
                    batch = next(fresh)
                    bank = bank or {name: np.empty((self.size, *x.shape), x.dtype) for name, x in batch.items()}
                    for name, values in batch.items():
                        bank[name][slot] = values
                if step >= first_step:
                    slots = np.tile(np.arange(self.size), (self.batch_size, 1))
                    if not is_first_use:
                        slots = random_stream(self.config.seed, 2, step // self.size).permuted(slots, axis=1)
                    chosen = slots[rows, slot]
                    yield {name: stored[chosen, np.arange(len(chosen))] for name, stored in bank.items()}

    def _fresh(self, first: int, rows: slice) -> Generator[Batch, None, None]:
        """The usual batches from number `first` on, with tokens for their pixels."""
        encode = compiled(_FrozenPass.tokens, _FrozenPass(self.task, self.config, self.batch_size))
        with contextlib.closing(mixed_batches(self.task, self.config, self.batch_size, first, rows)) as stream:
            for number, batch in enumerate(stream, first):
                tokens = encode(sharding.shard_rows(batch.pop("image")), np.uint32(self.config.seed), np.int32(number))
                yield batch | {"tokens": sharding.to_host(tokens)[rows]}
