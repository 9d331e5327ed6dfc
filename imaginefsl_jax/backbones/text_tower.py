"""The one text transformer."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.linear import SMALL_NORMAL, Linear
from imaginefsl_jax.layers.norm import LayerNorm


@dataclasses.dataclass(frozen=True)
class TextTowerConfig:
    """The defaults are OpenAI's ViT-B.

    A causal tower is read at its end token, which has the highest id, so padding changes nothing and can be left out.
    Any other sees its padding, and is read at the last place of its whole context.
    """

    vocabulary: int = 49408
    context: int = 77
    width: int = 512
    depth: int = 12
    heads: int = 8
    hidden: int = 2048
    output: int = 512
    activation: str = "quick_gelu"
    epsilon: float = 1e-5
    causal: bool = True
    projection_bias: bool = False

    def read_at(self, ids: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
        """For each row of token ids, the place that gives its embedding. No later place is needed."""
        return ids.argmax(-1) if self.causal else np.full(len(ids), self.context - 1)


class TextTower(nnx.Module):
    def __init__(self, config: TextTowerConfig, rngs: nnx.Rngs) -> None:
        self.config = c = config
        self.vocabulary = nnx.Param(SMALL_NORMAL(rngs.params(), (c.vocabulary, c.width)))
        self.positions = nnx.Param(SMALL_NORMAL(rngs.params(), (c.context, c.width)))
        self.stack = transformer(
            c.width, c.depth, c.heads, c.hidden, activation=c.activation, causal=c.causal, epsilon=c.epsilon, rngs=rngs
        )
        self.output_norm = LayerNorm(c.width, c.epsilon)
        self.projection = Linear(c.width, c.output, bias=c.projection_bias, rngs=rngs)

    def __call__(self, ids: jax.Array, vectors: jax.Array | None = None) -> jax.Array:
        """One embedding for each row of token ids. `vectors` takes the place of the ids' rows of the vocabulary."""
        return self.project(self.hidden(ids, vectors)[jnp.arange(len(ids)), self.config.read_at(ids)])

    def hidden(self, ids: jax.Array, vectors: jax.Array | None = None) -> jax.Array:
        vectors = self.vocabulary[...][ids] if vectors is None else vectors
        return self.stack(vectors + self.positions[: vectors.shape[1]])

    def project(self, tokens: jax.Array) -> jax.Array:
        return self.projection(self.output_norm(tokens)).astype(jnp.float32)
