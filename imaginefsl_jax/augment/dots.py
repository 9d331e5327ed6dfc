"""OFDB's random pattern and random texture: every dot of a fractal becomes a fresh random 3 x 3 patch.

Patches are pasted over one another, so a pixel shows one cell of one patch and no cell shows twice. Pasting is
therefore the same as giving an independent value to each pixel within reach of a dot. (The all-black pattern, which the
paper leaves out of its 511, is drawn here once in 512.)
"""

import math

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.filters import neighbourhood_sum

PATTERN_LEVEL = 127
STYLES = ("pattern", "texture")


def _random_fields(key: jax.Array, height: int, width: int, bits: int) -> jax.Array:
    """Uniform integers of `bits` bits, several from each random word, since the generator is the cost."""
    per_word = 32 // bits
    words = jax.random.bits(key, (math.ceil(height / per_word), 1, width), jnp.uint32)
    fields = (words >> jnp.arange(0, 32, bits, dtype=jnp.uint32)[:, None]) & (2**bits - 1)
    return fields.reshape(-1, width)[:height].astype(jnp.uint8)


def restyle(key: jax.Array, dots: jax.Array, style: str) -> jax.Array:
    """Draws a "pattern" (black or grey) or "texture" (any level) patch on each lit pixel of `dots`, [1, H, W]."""
    _, height, width = dots.shape
    bits, unit = {"pattern": (1, PATTERN_LEVEL), "texture": (8, 1)}[style]
    return jnp.where(neighbourhood_sum(dots) > 0, _random_fields(key, height, width, bits) * unit, 0)
