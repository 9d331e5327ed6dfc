"""2D-OFDB: the fill rate of a system, and its picture. Every function takes one system and can be jitted."""

import itertools

import jax
import jax.numpy as jnp

from imaginefsl_jax.fractals.iteration import iterate

SEARCH_POINTS, SEARCH_SIZE, MIN_FILL_RATE = 100_000, 512, 0.2
POINTS, SIZE, MARGIN, GREY = 200_000, 362, 6, 127
# The authors put a patch's corner one pixel past its point, so its centre is two past.
_PATCH_CENTRE = 2


def fill_rate(system: jax.Array, draws: jax.Array, size: int = SEARCH_SIZE) -> jax.Array:
    """The share of a square image that the walk touches; 0 if it diverges. The margin scales with `size`."""
    pixels = _pixels(iterate(system, draws), size, MARGIN * size / SEARCH_SIZE)
    return jnp.zeros(size * size, jnp.uint8).at[pixels].set(1, mode="drop").sum() / size**2


def visits(system: jax.Array, draws: jax.Array) -> jax.Array:
    """int32 [362, 362]: the step, from 1, at which the walk last centred a patch on each pixel; 0 if it never did."""
    pixels = _pixels(iterate(system, draws), SIZE, MARGIN) + _PATCH_CENTRE * (SIZE + 1)
    steps = jnp.arange(1, len(draws) + 1, dtype=jnp.int32)
    return jnp.zeros(SIZE * SIZE, jnp.int32).at[pixels].max(steps, mode="drop").reshape(SIZE, SIZE)[::-1]


def dots(visited: jax.Array) -> jax.Array:
    """uint8: one grey pixel at the centre of each patch."""
    return (visited > 0).astype(jnp.uint8) * GREY


def paste_patches(visited: jax.Array, key: jax.Array) -> jax.Array:
    """uint8: a random non-empty 3 x 3 patch at every visit, later patches covering earlier ones, black cells too.

    A pixel shows one cell of the latest patch among the nine that reach it, so no patch has to be pasted in turn.
    """
    height, width = visited.shape
    patterns = jax.random.randint(key, visited.shape, 1, 512, jnp.int32)
    # With the step in the high bits, a maximum finds the latest patch and carries its cell along in the lowest.
    stamped = jnp.pad(jnp.where(visited > 0, visited << 9 | patterns, 0), 1)
    latest = jnp.zeros_like(visited)
    for cell, (row, column) in enumerate(itertools.product(range(3), repeat=2)):
        patch = stamped[row : row + height, column : column + width]
        latest = jnp.maximum(latest, (patch >> 9 << 1) | (patch >> cell & 1))
    return (latest & 1).astype(jnp.uint8) * GREY


def _pixels(points: jax.Array, size: int, margin: float) -> jax.Array:
    """Flat pixel indices with each axis stretched between the margins; out of range if the walk diverges or is flat."""
    low = points.min(axis=1, keepdims=True)
    extent = points.max(axis=1, keepdims=True) - low
    x, y = ((points - low) / extent * (size - 2 * margin) + margin).astype(jnp.int32)
    # A walk that has overflowed never comes back, so its last point tells even where min and max skip NaN.
    drawable = jnp.all(jnp.isfinite(points[:, -1:]) & jnp.isfinite(extent) & (extent > 0))
    return jnp.where(drawable, y * size + x, size * size)
