"""Operations that send each level of a channel to another level, as `PIL.ImageOps` defines them."""

import jax
import jax.numpy as jnp


def histogram(image: jax.Array) -> jax.Array:
    """Counts each channel's levels: int32 [channels, 256]."""
    # A product of the two half-bytes' indicators. A scatter would serialise on a fractal, most of which is one level.
    levels = image.reshape(len(image), 1, -1)
    digits = jnp.arange(16, dtype=jnp.uint8)[:, None]
    high, low = (jnp.where(half == digits, jnp.bfloat16(1), 0) for half in (levels >> 4, levels & 15))
    counts = jnp.einsum("chn,cln->chl", high, low, preferred_element_type=jnp.float32)
    return counts.reshape(len(image), 256).astype(jnp.int32)


def equalize_tables(image: jax.Array) -> jax.Array:
    """Tables that flatten each channel's histogram."""
    counts = histogram(image)
    below = jnp.cumsum(counts, axis=1) - counts
    step = jnp.where(counts > 0, below, 0).max(axis=1, keepdims=True) // 255
    return jnp.where(step > 0, jnp.minimum((step // 2 + below) // jnp.maximum(step, 1), 255), jnp.arange(256))


def autocontrast_tables(image: jax.Array) -> jax.Array:
    """Tables that stretch each channel to the whole range."""
    low = image.min(axis=(1, 2)).astype(jnp.int32)[:, None]
    span = image.max(axis=(1, 2)).astype(jnp.int32)[:, None] - low
    levels = jnp.arange(256)
    return jnp.where(span > 0, jnp.clip((levels - low) * 255 // jnp.maximum(span, 1), 0, 255), levels)


def solarize(levels: jax.Array, threshold: jax.Array | float) -> jax.Array:
    """Inverts the levels at or above `threshold`."""
    return jnp.where(levels < threshold, levels, 255 - levels)


def solarize_add(levels: jax.Array, amount: jax.Array) -> jax.Array:
    """Raises the int32 levels below 128 by `amount`, which is at most 128."""
    return jnp.where(levels < 128, levels + amount.astype(jnp.int32), levels)


def posterize(levels: jax.Array, bits: jax.Array) -> jax.Array:
    """Keeps the highest `bits` of int32 levels."""
    return levels & (0xFF00 >> bits.astype(jnp.int32))
