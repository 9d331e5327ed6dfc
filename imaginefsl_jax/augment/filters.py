"""Gaussian blur, and the smoothing that sharpness is measured from."""

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.pixels import rounded

BLUR_RADIUS = 4


def blur(image: jax.Array, sigma: jax.Array) -> jax.Array:
    """torchvision's Gaussian blur with DINOv2's 9 x 9 kernel and reflected edges."""
    weights = jax.nn.softmax(-0.5 * (jnp.arange(-BLUR_RADIUS, BLUR_RADIUS + 1) / sigma) ** 2)
    margin = (BLUR_RADIUS, BLUR_RADIUS)
    values = jnp.pad(image, ((0, 0), margin, margin), mode="reflect").astype(jnp.float32)
    for axis in (1, 2):
        length = image.shape[axis]
        taps = [weights[i] * jax.lax.slice_in_dim(values, i, i + length, axis=axis) for i in range(len(weights))]
        # Without the barrier XLA fuses the two passes into one of 81 taps.
        values = jax.lax.optimization_barrier(sum(taps[1:], taps[0]))
    return rounded(values)


def neighbourhood_sum(image: jax.Array) -> jax.Array:
    """Sums each pixel's 3 x 3 neighbourhood as int32, counting 0 outside the image."""
    _, height, width = image.shape
    padded = jnp.pad(image, ((0, 0), (1, 1), (1, 1))).astype(jnp.int32)
    shifted = [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)]
    return sum(shifted[1:], shifted[0])


def smooth(image: jax.Array) -> jax.Array:
    """Pillow's `ImageFilter.SMOOTH`, which leaves the outermost pixels alone."""
    _, height, width = image.shape
    smoothed = rounded((neighbourhood_sum(image) + 4 * image.astype(jnp.int32)) / 13)
    y, x = jnp.ogrid[:height, :width]
    return jnp.where((y > 0) & (y < height - 1) & (x > 0) & (x < width - 1), smoothed, image)
