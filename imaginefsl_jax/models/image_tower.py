"""CLIP's image transformer."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.linear import SMALL_NORMAL, Linear
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import LayerNorm
from imaginefsl_jax.layers.patches import normalise_pixels, to_patches


@dataclasses.dataclass(frozen=True)
class ImageTowerConfig:
    """The defaults are OpenAI's ViT-B/16."""

    size: int = 224
    patch: int = 16
    width: int = 768
    depth: int = 12
    heads: int = 12
    hidden: int = 3072
    output: int = 512
    activation: str = "quick_gelu"
    mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)

    @property
    def grid(self) -> int:
        return self.size // self.patch

    @property
    def tokens(self) -> int:
        return self.grid**2 + 1


class ImageTower(nnx.Module):
    def __init__(self, config: ImageTowerConfig, rngs: nnx.Rngs) -> None:
        self.config = c = config
        self.embedding = Linear(3 * c.patch**2, c.width, bias=False, rngs=rngs)
        self.cls_token = nnx.Param(SMALL_NORMAL(rngs.params(), (c.width,)))
        self.positions = nnx.Param(SMALL_NORMAL(rngs.params(), (c.tokens, c.width)))
        self.input_norm = LayerNorm(c.width)
        self.stack = transformer(c.width, c.depth, c.heads, c.hidden, activation=c.activation, rngs=rngs)
        self.output_norm = LayerNorm(c.width)
        self.projection = Linear(c.width, c.output, bias=False, rngs=rngs)

    def __call__(
        self, pixels: jax.Array, masks: jax.Array | None = None, mask_token: jax.Array | None = None, keys: Keys = None
    ) -> jax.Array:
        """Every token in CLIP's joint space, CLS first. Patches where `masks` is set become `mask_token`."""
        return self.project(self.stack(self.embed(pixels, masks, mask_token), keys))

    def cls(self, pixels: jax.Array, keys: Keys = None) -> jax.Array:
        """CLS alone, which is CLIP's embedding of the image."""
        return self.project(self.stack.first_token(self.embed(pixels), keys))

    def embed(
        self, pixels: jax.Array, masks: jax.Array | None = None, mask_token: jax.Array | None = None
    ) -> jax.Array:
        """The tokens that enter the first block."""
        c = self.config
        patches = self.embedding(normalise_pixels(to_patches(pixels, c.patch), c.mean * c.patch**2, c.std * c.patch**2))
        if masks is not None and mask_token is not None:
            patches = jnp.where(masks[..., None], mask_token, patches)
        cls = jnp.broadcast_to(self.cls_token[...], (len(pixels), 1, c.width))
        return self.input_norm(jnp.concatenate([cls, patches], axis=1) + self.positions[...])

    def project(self, tokens: jax.Array) -> jax.Array:
        return self.projection(self.output_norm(tokens)).astype(jnp.float32)

    def example_bytes(self) -> int:
        return self.stack.example_bytes(self.config.tokens)

    def forward_bytes(self) -> int:
        """`example_bytes` where no gradient crosses the tower, so that one block is in memory at a time."""
        return self.example_bytes() // self.config.depth
