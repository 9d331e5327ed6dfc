"""Which examples each training step sees: a pure function of the seed and the step."""

import functools

import numpy as np


def batch_indices(count: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """The int32 indices, into a set of `count`, of the global batch at `step` (from 0)."""
    passes, offsets = np.divmod(step * batch_size + np.arange(batch_size, dtype=np.int64), count)
    return np.concatenate([_shuffled(count, seed, n)[offsets[passes == n]] for n in np.unique(passes).tolist()])


def index_at(count: int, seed: int, position: int) -> int:
    """The index at `position` of an endless stream that shuffles the set anew for each pass."""
    number, offset = divmod(position, count)
    return int(_shuffled(count, seed, number)[offset])


def random_stream(seed: int, purpose: int, number: int) -> np.random.Generator:
    """A generator of its own for each seed, purpose and number."""
    return np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=(purpose, number)))


@functools.lru_cache(maxsize=8)
def _shuffled(count: int, seed: int, pass_number: int) -> np.ndarray:
    return random_stream(seed, 0, pass_number).permutation(count).astype(np.int32)
