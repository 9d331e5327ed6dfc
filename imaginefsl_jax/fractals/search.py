"""The search for categories: random systems, kept if they fill enough of the plane or of space."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals import planar, spatial
from imaginefsl_jax.fractals.categories import COLUMNS, Categories, random_systems
from imaginefsl_jax.fractals.randomness import candidate_rng, walk_draws
from imaginefsl_jax.fractals.system_batches import map_systems

MAX_CATEGORIES = 100_000  # Names have five digits in 2D.
_NAME_DIGITS = {2: 5, 3: 6}  # As in the authors' sets.
_BLOCK = 1024  # Part of what a seed means: another value gives other candidates.


@dataclasses.dataclass(frozen=True)
class Criterion:
    """A system passes if `measure` of a walk of `points` steps reaches `minimum`."""

    measure: Callable[[jax.Array, jax.Array], jax.Array]
    points: int
    minimum: float

    def scores(self, systems: np.ndarray, seed: int) -> np.ndarray:
        return np.fromiter(map_systems(self.measure, walk_draws(seed, self.points), systems), float, len(systems))


FILL_RATE = Criterion(planar.fill_rate, planar.SEARCH_POINTS, planar.MIN_FILL_RATE)
# The first sixteenth of the walk on a sixteenth of the pixels. Coarser pixels and fewer outliers both raise the rate,
# so with a little slack for noise this turns away only what the full test would.
FILL_RATE_SCREEN = Criterion(functools.partial(planar.fill_rate, size=128), planar.SEARCH_POINTS // 16, 0.19)
VARIANCE = Criterion(spatial.least_variance, spatial.POINTS, spatial.MIN_VARIANCE)
# Likewise a shorter walk spans a smaller range, which raises the variance after scaling.
VARIANCE_SCREEN = Criterion(spatial.least_variance, 1023, 0.045)
_CRITERIA = {2: (FILL_RATE_SCREEN, FILL_RATE), 3: (VARIANCE_SCREEN, VARIANCE)}


def find_categories(count: int, dimensions: int = 2, seed: int = 0) -> Categories:
    """The first `count` categories of a seed."""
    check_request(count, dimensions, seed)
    found = itertools.islice(accepted_systems(dimensions, seed), count)
    return numbered([system for _, system in found], dimensions, seed)


def check_request(count: int, dimensions: int, seed: int) -> None:
    if dimensions not in COLUMNS:
        raise UserError(f"dimensions is {dimensions}, but fractal sets are 2D or 3D. Set it to 2 or 3.")
    if seed < 0:
        raise UserError(f"seed is {seed}, but a fractal set needs a seed of 0 or more.")
    if not 1 <= count <= MAX_CATEGORIES:
        raise UserError(f"categories is {count}. Choose from 1 to {MAX_CATEGORIES}; the paper uses 1000 and 21000.")


def numbered(systems: Sequence[np.ndarray], dimensions: int, seed: int) -> Categories:
    """Names systems by their position."""
    names = [f"{index:0{_NAME_DIGITS[dimensions]}d}" for index in range(len(systems))]
    return Categories.from_systems(names, systems, seed)


def accepted_systems(dimensions: int, seed: int, examined: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Endlessly yields (candidates examined so far, accepted system). Pass such a count to continue after it."""
    for block in itertools.count(examined // _BLOCK):
        systems = random_systems(candidate_rng(seed, block), _BLOCK, dimensions)
        for index in passing(systems, dimensions, seed):
            if (position := block * _BLOCK + int(index)) >= examined:
                yield position + 1, systems[index].copy()  # A view would keep the whole block alive.


def passing(systems: np.ndarray, dimensions: int, seed: int) -> np.ndarray:
    """The positions of the systems that qualify as categories."""
    kept = np.arange(len(systems))
    for criterion in _CRITERIA[dimensions]:
        kept = kept[criterion.scores(systems[kept], seed) >= criterion.minimum]
    return kept
