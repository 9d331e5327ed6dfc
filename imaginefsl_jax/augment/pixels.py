"""Conversions between floats and 8-bit levels."""

import jax
import jax.numpy as jnp


def truncated(values: jax.Array) -> jax.Array:
    """Clips to 0..255 and drops the fraction, as Pillow's warps do, and as its blends did for the papers."""
    return jnp.clip(values, 0, 255).astype(jnp.int32).astype(jnp.uint8)


def rounded(values: jax.Array) -> jax.Array:
    """Clips to 0..255 and takes the nearest level, as Pillow's filters and resizing do."""
    return truncated(values + 0.5)
