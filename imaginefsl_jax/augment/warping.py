"""Pillow's affine transform.

A matrix is 2 x 3 and, as in Pillow, sends a position (x, y, 1) in the result to the position that it is read from.
"""

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment import reading
from imaginefsl_jax.augment.pixels import truncated


def rotation(degrees: jax.Array, height: int, width: int) -> jax.Array:
    """The matrix that turns an image anticlockwise about its centre."""
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    x, y = width / 2, height / 2
    return jnp.array([[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]])


def _cubic(levels: list[jax.Array], t: jax.Array) -> jax.Array:
    """Interpolates between b and c. Pillow's warps use Keys' kernel with -1, where its resizing uses -0.5."""
    a, b, c, d = (level.astype(jnp.float32) for level in levels)
    return b + t * (c - a + t * (2 * (a - b) + c - d + t * (b - a - c + d)))


def warp(image: jax.Array, matrix: jax.Array, *, bicubic: bool, fill: int) -> jax.Array:
    """Resamples bicubically or from the nearest pixel; `fill` stands where the source is outside the image.

    The matrix may turn by any angle, shift by any distance, or shear by a slope of up to 0.6.
    """
    _, height, width = image.shape
    rows, columns = reading.tiled_positions(height, width) if bicubic else jnp.ogrid[:height, :width]
    x, y = (row[0] * (columns + 0.5) + row[1] * (rows + 0.5) + row[2] for row in matrix)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    if not bicubic:
        return jnp.where(inside, reading.read_pixels(image, y.astype(jnp.int32), x.astype(jnp.int32)), jnp.uint8(fill))
    left, top = jnp.floor(x - 0.5), jnp.floor(y - 0.5)
    square = reading.read_squares(image, top.astype(jnp.int32) - 1, left.astype(jnp.int32) - 1)
    values = _cubic([_cubic(row, x - 0.5 - left) for row in square], y - 0.5 - top)
    return reading.untiled(truncated(jnp.where(inside, values, fill)), height, width)
