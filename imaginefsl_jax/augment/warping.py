"""Pillow's affine transform.

A matrix is 2 x 3 and, as in Pillow, sends a position (x, y, 1) in the result to the position that it is read from.
"""

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.pixels import truncated


def rotation(degrees: jax.Array, height: int, width: int) -> jax.Array:
    """The matrix that turns an image anticlockwise about its centre."""
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    x, y = width / 2, height / 2
    return jnp.array([[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]])


def _cubic(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array, t: jax.Array) -> jax.Array:
    """Interpolates between b and c. Pillow's warps use Keys' kernel with -1, where its resizing uses -0.5."""
    return b + t * (c - a + t * (2 * (a - b) + c - d + t * (b - a - c + d)))


def warp(image: jax.Array, matrix: jax.Array, *, bicubic: bool, fill: int) -> jax.Array:
    """Resamples bicubically or from the nearest pixel; `fill` stands where the source is outside the image."""
    channels, height, width = image.shape
    rows, columns = jnp.ogrid[:height, :width]
    x, y = (row[0] * (columns + 0.5) + row[1] * (rows + 0.5) + row[2] for row in matrix)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    # Reads are the cost of a warp, so one read fetches all the channels of a pixel.
    shifts = 8 * jnp.arange(channels)[:, None, None]
    packed = (image.astype(jnp.int32) << shifts).sum(axis=0).ravel()

    def read(row: jax.Array, column: jax.Array) -> jax.Array:
        position = jnp.clip(row.astype(jnp.int32), 0, height - 1) * width
        position += jnp.clip(column.astype(jnp.int32), 0, width - 1)
        words = packed.at[position].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return ((words >> shifts) & 255).astype(jnp.float32)

    if not bicubic:
        return truncated(jnp.where(inside, read(y, x), fill))
    left, top = jnp.floor(x - 0.5), jnp.floor(y - 0.5)

    def along_row(row: jax.Array) -> jax.Array:
        return _cubic(read(row, left - 1), read(row, left), read(row, left + 1), read(row, left + 2), x - 0.5 - left)

    values = _cubic(along_row(top - 1), along_row(top), along_row(top + 1), along_row(top + 2), y - 0.5 - top)
    return truncated(jnp.where(inside, values, fill))
