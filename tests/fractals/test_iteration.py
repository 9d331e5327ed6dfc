import jax
import numpy as np
import pytest

from imaginefsl_jax.fractals.iteration import iterate

iterate = jax.jit(iterate)


def step_by_step(system, draws, dimensions):
    points = [np.zeros(dimensions)]
    for row in system[np.searchsorted(np.cumsum(system[:, -1]), draws[:-1], side="right")]:
        points.append(row[: dimensions**2].reshape(dimensions, dimensions) @ points[-1] + row[dimensions**2 : -1])
    return np.array(points).T


@pytest.mark.parametrize("dimensions", [2, 3])
def test_equals_one_walk_taken_step_by_step(found, dimensions):
    draws = np.random.default_rng(0).random(1001, np.float32)
    for system in found[dimensions].systems:
        np.testing.assert_allclose(iterate(system, draws), step_by_step(system, draws, dimensions), atol=1e-4)


def test_padding_is_never_picked_when_probabilities_fall_short_of_one():
    system = np.zeros((7, 7))
    system[:2] = [[0, 0, 0, 0, 1, 1, 0.5], [0, 0, 0, 0, 2, 3, 0.49]]
    points = iterate(system, np.full(1001, 0.995, np.float32))
    np.testing.assert_array_equal(np.unique(points[:, 1:], axis=1), [[2], [3]])
