"""CLIP's text transformer."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.linear import SMALL_NORMAL, Linear
from imaginefsl_jax.layers.norm import LayerNorm


@dataclasses.dataclass(frozen=True)
class TextTowerConfig:
    vocabulary: int = 49408
    context: int = 77
    width: int = 512
    depth: int = 12
    heads: int = 8
    hidden: int = 2048
    output: int = 512
    activation: str = "quick_gelu"


class TextTower(nnx.Module):
    """Attention is causal, so any amount of padding after the end token gives the same embedding."""

    def __init__(self, config: TextTowerConfig, rngs: nnx.Rngs) -> None:
        self.config = c = config
        self.vocabulary = nnx.Param(SMALL_NORMAL(rngs.params(), (c.vocabulary, c.width)))
        self.positions = nnx.Param(SMALL_NORMAL(rngs.params(), (c.context, c.width)))
        self.stack = transformer(c.width, c.depth, c.heads, c.hidden, activation=c.activation, causal=True, rngs=rngs)
        self.output_norm = LayerNorm(c.width)
        self.projection = Linear(c.width, c.output, bias=False, rngs=rngs)

    def __call__(self, ids: jax.Array) -> jax.Array:
        """One embedding for each row of token ids. The end token has the highest id."""
        return self.from_vectors(self.vocabulary[...][ids], ids.argmax(-1))

    def from_vectors(self, vectors: jax.Array, ends: jax.Array) -> jax.Array:
        return self.project(self.hidden(vectors)[jnp.arange(len(ends)), ends])

    def hidden(self, vectors: jax.Array) -> jax.Array:
        return self.stack(vectors + self.positions[: vectors.shape[1]])

    def project(self, tokens: jax.Array) -> jax.Array:
        return self.projection(self.output_norm(tokens)).astype(jnp.float32)
