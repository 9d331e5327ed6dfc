"""The adapter: a few narrow transformer blocks on CLIP's tokens, and the pooling that follows them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.models.pooling import Moments
from imaginefsl_jax.models.second_order import CrossCovariances, Gaussian

# Each takes the tokens' width and random streams, and gives a module with a `size`.
POOLINGS: dict[str, Callable[[int, nnx.Rngs], Any]] = {
    "hom": lambda width, rngs: Moments(width),
    "hom_no_roots": lambda width, rngs: Moments(width, roots=False),
    "hom2": lambda width, rngs: Moments(width, orders=2),
    "hom1": lambda width, rngs: Moments(width, orders=1),
    "cls": lambda width, rngs: Moments(width, orders=0),
    "g2denet": Gaussian,
    "mp": CrossCovariances,
}


@dataclasses.dataclass(frozen=True)
class AdapterConfig:
    width: int
    depth: int
    heads: int
    head_width: int
    hidden: int
    pooling: str = "hom"

    @classmethod
    def for_width(cls, width: int, depth: int | None = None, pooling: str | None = None) -> "AdapterConfig":
        """The paper's adapter: 4 blocks of 6 heads on ViT-B's 512 values, and 6 of 9 on ViT-L's 768."""
        check_choice("adapter.pooling", pooling or "hom", POOLINGS)
        if depth is not None and depth < 1:
            raise UserError(f"adapter.depth must be at least 1, not {depth}.")
        head_width = min(64, width // 4)
        heads = 3 * width // (4 * head_width)
        return cls(width, depth or (6 if width >= 768 else 4), heads, head_width, 2 * width, pooling or "hom")


class Adapter(nnx.Module):
    def __init__(self, config: AdapterConfig, rngs: nnx.Rngs, drop_path: float = 0.0) -> None:
        self.config = c = config
        self.stack = transformer(
            c.width, c.depth, c.heads, c.hidden, head_width=c.head_width, drop_path=drop_path, rngs=rngs
        )
        self.pool = POOLINGS[c.pooling](c.width, rngs)

    def __call__(self, tokens: jax.Array, keys: Keys = None) -> jax.Array:
        return self.stack(tokens, keys)

    def cls_attention(self, tokens: jax.Array) -> jax.Array:
        """How much CLS attends to each patch in the last block: [batch, heads, patches]."""
        *earlier, last = self.stack.blocks
        for block in earlier:
            tokens = block(tokens)
        attention: Any = last.mixer
        return attention.weights(last.mixer_norm(tokens))[:, :, 0, 1:]
