"""The random iteration of a system of affine maps, in two or three dimensions."""

import math

import jax
import jax.numpy as jnp

from imaginefsl_jax.fractals.categories import DIMENSIONS


def iterate(system: jax.Array, draws: jax.Array) -> jax.Array:
    """The walk from the origin, as [dimensions, len(draws)]: point i + 1 is point i under the map that draw i picks.

    `system` is [maps, columns] and `draws` are uniform in [0, 1). A diverging system gives inf or NaN.

    A step at a time would leave vector units idle, and independent walkers would each add a trail from the origin.
    Affine maps compose, so the one walk is cut into segments that advance side by side: first to find what each
    segment does as a whole, which gives every segment's starting point, and then again to emit the points.
    """
    dimensions = DIMENSIONS[system.shape[-1]]
    matrices = system[:, : dimensions**2].reshape(-1, dimensions, dimensions)
    maps = jnp.concatenate([matrices, system[:, dimensions**2 : -1, None]], axis=-1)
    probabilities = system[:, -1]
    # Rounding can leave the total just under 1; padding must not be picked even then.
    thresholds = jnp.where(probabilities > 0, jnp.cumsum(probabilities) - probabilities, jnp.inf)

    def pick(draw: jax.Array) -> jax.Array:
        # A chain of selects vectorises on every backend, where a gather does not.
        picked = maps[0, ..., None]
        for index in range(1, len(maps)):
            picked = jnp.where(draw >= thresholds[index], maps[index, ..., None], picked)
        return picked

    def extend(segments: jax.Array, draw: jax.Array) -> tuple[jax.Array, None]:
        return _apply(pick(draw), segments), None

    def advance(points: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _apply(step, points), points

    # About as many segments as steps in each keeps all three loops short; multiples of 16 fill vector registers.
    count = 16 * math.ceil(math.sqrt(len(draws)) / 16)
    steps = jnp.pad(draws, (0, -len(draws) % count)).reshape(count, -1).T
    identities = jnp.tile(jnp.eye(dimensions, dimensions + 1, dtype=system.dtype)[..., None], count)
    segments, _ = jax.lax.scan(extend, identities, steps)
    _, starts = jax.lax.scan(advance, jnp.zeros((dimensions, 1), system.dtype), jnp.moveaxis(segments, -1, 0))
    _, points = jax.lax.scan(lambda points, draw: advance(points, pick(draw)), jnp.moveaxis(starts, 0, -1), steps)
    return points[:, :, 0].transpose(1, 2, 0).reshape(dimensions, -1)[:, : len(draws)]


def _apply(maps: jax.Array, columns: jax.Array) -> jax.Array:
    """Applies maps [d, d + 1, ...] to columns [d, n, ...]: a point (n = 1) or another map (n = d + 1).

    Only the last column is a position and takes the offset. The sum is written out because accelerators run matrix
    products at reduced precision.
    """
    dimensions, count = columns.shape[:2]
    is_position = (jnp.arange(count) == count - 1).reshape(count, *[1] * (columns.ndim - 2))
    result = jnp.where(is_position, maps[:, dimensions, None], 0)
    for axis in range(dimensions):
        result += maps[:, axis, None] * columns[axis]
    return result
