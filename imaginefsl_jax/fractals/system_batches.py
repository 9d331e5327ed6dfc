"""Runs a function of one system over many, in batches of one shape."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

# A CPU is fastest while a batch's points stay in its cache; an accelerator needs many to be busy.
_CPU_POINTS, _ACCELERATOR_POINTS = 2**19, 2**24


def map_systems(
    function: Callable[..., jax.Array], draws: np.ndarray, systems: np.ndarray, *extras: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields `function(system, draws, *extra)` for each system in turn, holding one batch at a time."""
    budget = _CPU_POINTS if jax.default_backend() == "cpu" else _ACCELERATOR_POINTS
    size = max(1, budget // len(draws))
    shared = jax.device_put(draws)
    for start in range(0, len(systems), size):
        rows = np.minimum(np.arange(start, start + size), len(systems) - 1)
        batch = _run(function, shared, systems[rows].astype(np.float32), *(extra[rows] for extra in extras))
        yield from np.asarray(batch)[: len(systems) - start]


@jax.jit(static_argnums=0)
def _run(function: Callable[..., jax.Array], draws: jax.Array, *batches: jax.Array) -> jax.Array:
    return jax.vmap(lambda system, *extra: function(system, draws, *extra))(*batches)
