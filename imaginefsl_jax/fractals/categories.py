"""Fractal categories: named iterated function systems, held as one array."""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from imaginefsl_jax.errors import UserError

MIN_MAPS, MAX_MAPS = 2, 7
# A map is one row, as in the authors' files: the matrix row by row, the offset, the probability.
COLUMNS = {2: 7, 3: 13}
DIMENSIONS = {columns: dimensions for dimensions, columns in COLUMNS.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Categories:
    """Systems of one dimension. With `seed` they determine every pixel of a set."""

    names: tuple[str, ...]
    systems: np.ndarray  # float64 [categories, maps, columns], padded with maps of probability 0
    seed: int

    def __post_init__(self) -> None:
        # Names come from files and become folders.
        for name in self.names:
            if not re.fullmatch(r"[^./\\\x00][^/\\\x00]*", name):
                raise UserError(f"{name!r} cannot name a category. Use a plain folder name, such as 00042.")
        for name, count in collections.Counter(self.names).items():
            if count > 1:
                raise UserError(f"{count} categories are named {name}. Give each its own name.")

    @classmethod
    def from_systems(cls, names: Sequence[str], systems: Sequence[np.ndarray], seed: int) -> "Categories":
        """Pads systems of different lengths to one shape, so that one compiled program draws them all."""
        padded = np.zeros((len(systems), max(MAX_MAPS, *map(len, systems)), systems[0].shape[1]))
        for row, system in zip(padded, systems, strict=True):
            row[: len(system)] = system
        return cls(tuple(names), padded, seed)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def dimensions(self) -> int:
        return DIMENSIONS[self.systems.shape[-1]]

    def select(self, indices: ArrayLike) -> "Categories":
        """The categories at these positions. Each keeps its name, and so its pictures."""
        positions = np.asarray(indices, dtype=np.intp)
        return Categories(tuple(self.names[i] for i in positions), self.systems[positions], self.seed)

    def fingerprint(self) -> str:
        """Changes whenever the pictures would."""
        return hashlib.sha256(repr((self.names, self.seed)).encode() + self.systems.tobytes()).hexdigest()[:16]


def random_systems(rng: np.random.Generator, count: int, dimensions: int) -> np.ndarray:
    """Candidates: 2 to 7 maps with parameters uniform in [-1, 1] and probabilities proportional to |det|."""
    systems = rng.uniform(-1, 1, (count, MAX_MAPS, COLUMNS[dimensions]))
    systems[np.arange(MAX_MAPS) >= rng.integers(MIN_MAPS, MAX_MAPS, (count, 1), endpoint=True)] = 0
    matrices = systems[..., : dimensions**2].reshape(count, MAX_MAPS, dimensions, dimensions)
    volumes = np.abs(np.linalg.det(matrices))
    systems[..., -1] = volumes / volumes.sum(axis=1, keepdims=True)
    return systems
