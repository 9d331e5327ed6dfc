"""Every random stream of a fractal set, derived from its seed."""

import hashlib
from collections.abc import Sequence

import numpy as np

_CANDIDATES, _WALK = range(2)


def candidate_rng(seed: int, block: int) -> np.random.Generator:
    """The source of one block of candidates, which needs none of the blocks before it."""
    return _rng(seed, _CANDIDATES, block)


def walk_draws(seed: int, count: int, rendering: int = 0) -> np.ndarray:
    """The draws that pick a map at each step; a shorter walk is the start of a longer one.

    All systems share them, as in the authors' 2D renderer. A system's score and shape then depend on the system and
    the seed alone, and rendering 0 is the walk that the search accepted.
    """
    return _rng(seed, _WALK, rendering).random(count, np.float32)


def category_keys(seed: int, names: Sequence[str], rendering: int = 0) -> np.ndarray:
    """uint32 [len(names), 2]: threefry key data for patches and yaws. It follows the name, so subsets keep it."""
    digests = (hashlib.sha256(f"{seed}/{rendering}/{name}".encode()).digest()[:8] for name in names)
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2)


def _rng(seed: int, stream: int, index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))
