"""The random resized crop, as two matrix products."""

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.boxes import Box, candidate_boxes
from imaginefsl_jax.augment.pixels import rounded

ASPECT = 4 / 3


def draw_crop(key: jax.Array, height: jax.Array, width: jax.Array, area: tuple[float, float]) -> Box:
    """Draws as timm's and torchvision's random resized crop does; `area` bounds the share of the image kept."""
    boxes = candidate_boxes(key, height, width, (area[0] * height * width, area[1] * height * width), ASPECT)
    fits = (boxes.height > 0) & (boxes.height <= height) & (boxes.width > 0) & (boxes.width <= width)
    tall = jnp.minimum(height, jnp.round(width * ASPECT).astype(jnp.int32))
    wide = jnp.minimum(width, jnp.round(height * ASPECT).astype(jnp.int32))
    return boxes.first(fits, Box((height - tall) // 2, (width - wide) // 2, tall, wide))


def _resampling_matrix(start: jax.Array, length: jax.Array, flip: jax.Array, source: int, size: int) -> jax.Array:
    """[size, source] weights of Pillow's bicubic resize, whose kernel widens when it shrinks an image."""
    scale = length / size
    outputs = jnp.where(flip, size - 1 - jnp.arange(size), jnp.arange(size))
    inputs = jnp.arange(source) - start
    x = jnp.abs(inputs + 0.5 - (outputs[:, None] + 0.5) * scale) / jnp.maximum(scale, 1)
    kernel = jnp.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    weights = jnp.where((x < 2) & (inputs >= 0) & (inputs < length), kernel, 0)
    return weights / weights.sum(axis=1, keepdims=True)


def resized_crop(image: jax.Array, box: Box, flips: jax.Array, size: int) -> jax.Array:
    """Crops, resizes to `size` x `size`, and flips (top to bottom, left to right), which the weights do for free."""
    _, height, width = image.shape
    rows = _resampling_matrix(box.top, box.height, flips[0], height, size)
    columns = _resampling_matrix(box.left, box.width, flips[1], width, size)
    # A TPU's default precision would round the weights to 8 bits, which is visible in 8-bit pixels.
    precision = jax.lax.Precision.HIGH
    narrowed = rounded(jnp.einsum("chw,xw->chx", image.astype(jnp.float32), columns, precision=precision))
    rows = jnp.broadcast_to(rows, (len(image), size, height))
    return rounded(jnp.matmul(rows, narrowed.astype(jnp.float32), precision=precision))
