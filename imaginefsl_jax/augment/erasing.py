"""timm's random erasing, in its "pixel" mode."""

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.boxes import Box, candidate_boxes, empty_box

AREA = (0.02, 1 / 3)
ASPECT = 0.3
# timm writes unit noise into the image after normalising it, here by OFDB's mean and deviation of 0.5.
NOISE_MEAN = NOISE_DEVIATION = 127.5


def draw_erasure(key: jax.Array, size: int) -> Box:
    """Draws the rectangle to erase."""
    boxes = candidate_boxes(key, size, size, (AREA[0] * size * size, AREA[1] * size * size), ASPECT)
    return boxes.first((boxes.height < size) & (boxes.width < size), empty_box())


def erase(key: jax.Array, image: jax.Array, box: Box) -> jax.Array:
    """Fills the box with Gaussian noise. The image is float, since the noise leaves the range 0..255."""
    noise = NOISE_MEAN + NOISE_DEVIATION * jax.random.normal(key, image.shape)
    return jnp.where(box.mask(*image.shape[1:]), noise, image)
