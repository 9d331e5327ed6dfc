"""Gaussian blur, and the smoothing that sharpness is measured from."""

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.pixels import rounded

LARGEST_SIGMA = 2.0


def _blur_weights(sigma: jax.Array) -> jax.Array:
    """Pillow's Gaussian: three box filters, each with fractional ends that give it a third of the variance."""
    variance = sigma**2 / 3
    whole = jnp.floor((jnp.sqrt(12 * variance + 1) - 1) / 2)
    fraction = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    box = jnp.clip(whole + fraction + 1 - jnp.abs(jnp.arange(-2, 3)), 0, 1)
    weights = box = box / box.sum()
    for _ in range(2):
        weights = sum((box[i] * jnp.pad(weights, (i, 4 - i)) for i in range(1, 5)), box[0] * jnp.pad(weights, (0, 4)))
    return weights


def blur(image: jax.Array, sigma: jax.Array) -> jax.Array:
    """Pillow's `ImageFilter.GaussianBlur`, for a `sigma` of at most LARGEST_SIGMA."""
    weights = _blur_weights(sigma)
    margin = (len(weights) // 2, len(weights) // 2)
    values = jnp.pad(image, ((0, 0), margin, margin), mode="symmetric").astype(jnp.float32)
    for axis in (1, 2):
        length = image.shape[axis]
        taps = [weights[i] * jax.lax.slice_in_dim(values, i, i + length, axis=axis) for i in range(len(weights))]
        # Without the barrier XLA fuses the two passes into one of 169 taps.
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
