"""The ViT that DeiT trains: timm's `VisionTransformer` with its defaults."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.linear import SMALL_NORMAL, Linear
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import LayerNorm
from imaginefsl_jax.layers.patches import normalise_pixels, to_patches
from imaginefsl_jax.models.architecture import PIXEL_MEAN, PIXEL_STD, Architecture

_EPSILON = 1e-6


class Deit(nnx.Module):
    def __init__(self, architecture: Architecture, classes: int, drop_path: float, *, rngs: nnx.Rngs) -> None:
        width, (depth,) = architecture.width, architecture.depths
        self.architecture = architecture
        self.patches = Linear(3 * architecture.patch**2, width, rngs=rngs)
        self.class_token = nnx.Param(1e-6 * jax.random.normal(rngs.params(), (1, width)))
        self.positions = nnx.Param(SMALL_NORMAL(rngs.params(), (1 + architecture.grid**2, width)))
        self.stack = transformer(
            width,
            depth,
            architecture.heads,
            4 * width,
            drop_path=np.linspace(0, drop_path, depth).tolist(),
            epsilon=_EPSILON,
            init=SMALL_NORMAL,
            rngs=rngs,
        )
        self.norm = LayerNorm(width, _EPSILON)
        self.head = Linear(width, classes, init=SMALL_NORMAL, exact=True, rngs=rngs)

    def __call__(self, pixels: jax.Array, keys: Keys = None) -> jax.Array:
        x = self.patches(to_patches(normalise_pixels(pixels, PIXEL_MEAN, PIXEL_STD), self.architecture.patch))
        x = jnp.concatenate([jnp.tile(self.class_token[...], (len(x), 1, 1)), x], axis=1) + self.positions[...]
        return self.head(self.norm(self.stack.first_token(x, keys)))

    def example_bytes(self) -> int:
        return self.stack.example_bytes(1 + self.architecture.grid**2)


def resize_positions(positions: jax.Array, grid: int) -> jax.Array:
    """The positions for another grid, resampled as timm does; the class token keeps its own."""
    old, width = math.isqrt(len(positions) - 1), positions.shape[1]
    resized = jax.image.resize(positions[1:].reshape(old, old, width), (grid, grid, width), "bicubic")
    return jnp.concatenate([positions[:1], resized.reshape(-1, width)])
