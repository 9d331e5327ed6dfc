"""From pixels to patch embeddings."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from einops import rearrange


def normalise_pixels(pixels: jax.Array, mean: Sequence[float], std: Sequence[float]) -> jax.Array:
    """From the 0..255 scale to what the network sees."""
    return (pixels.astype(jnp.float32) / 255 - jnp.array(mean)) / jnp.array(std)


def to_patches(images: jax.Array, patch: int) -> jax.Array:
    """Flattened patches, on which a linear layer equals a strided convolution."""
    side = images.shape[1] // patch * patch  # A convolution leaves out what is too narrow for a patch.
    return rearrange(images[:, :side, :side], "b (h p) (w q) c -> b (h w) (p q c)", p=patch, q=patch)
