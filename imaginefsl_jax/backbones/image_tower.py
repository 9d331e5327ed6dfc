"""The one image transformer. What sets the families apart is in its config."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx

from imaginefsl_jax.layers.block import Mlp, transformer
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
    epsilon: float = 1e-5
    class_token: bool = True  # without one, attention pooling gives the summary
    registers: int = 0
    patch_bias: bool = False
    input_norm: bool = True
    projection: bool = True

    @property
    def grid(self) -> int:
        return self.size // self.patch

    @property
    def tokens(self) -> int:
        """How many the tower returns: the summary and the patches."""
        return self.grid**2 + 1

    @property
    def prefix(self) -> int:
        """How many tokens go before the patches inside the tower."""
        return self.class_token + self.registers


class AttentionPool(nnx.Module):
    """One learned query attends to the patches, and an MLP follows."""

    def __init__(self, config: ImageTowerConfig, rngs: nnx.Rngs) -> None:
        c, self.heads = config, config.heads
        self.probe = nnx.Param(SMALL_NORMAL(rngs.params(), (c.width,)))
        # These run on one token of each picture, so they can afford float32.
        self.qkv = Linear(c.width, 3 * c.width, exact=True, rngs=rngs)
        self.out = Linear(c.width, c.width, rngs=rngs)
        self.norm = LayerNorm(c.width, c.epsilon)
        self.mlp = Mlp(c.width, c.hidden, c.activation, rngs=rngs)

    def __call__(self, patches: jax.Array) -> jax.Array:
        assert self.qkv.bias is not None
        to_query, to_key, to_value = rearrange(self.qkv.kernel[...], "w (p h d) -> p w h d", p=3, h=self.heads)
        query_bias, _, value_bias = rearrange(self.qkv.bias[...], "(p h d) -> p h d", p=3, h=self.heads)
        # With one query, the keys' kernel can join it and the values' can follow the mixing, so no patch is projected.
        # The keys' bias adds the same to every score.
        with jax.default_matmul_precision("highest"):
            query = jnp.einsum("w,whd->hd", self.probe[...], to_query) + query_bias
            scores = patches @ jnp.einsum("whd,hd->wh", to_key, query) * query.shape[-1] ** -0.5
            mixed = jnp.einsum("bnh,bnw->bhw", jax.nn.softmax(scores, axis=1), patches)
            values = jnp.einsum("bhw,whd->bhd", mixed, to_value) + value_bias
        pooled = self.out(rearrange(values, "b h d -> b (h d)")).astype(jnp.float32)
        return pooled + self.mlp(self.norm(pooled))


class ImageTower(nnx.Module):
    """Whatever the family, its tokens are [batch, 1 + patches, output]: a summary of the picture, then its patches."""

    def __init__(self, config: ImageTowerConfig, rngs: nnx.Rngs) -> None:
        self.config = c = config

        def learned(*shape: int) -> nnx.Param:
            return nnx.Param(SMALL_NORMAL(rngs.params(), shape))

        self.embedding = Linear(3 * c.patch**2, c.width, bias=c.patch_bias, rngs=rngs)
        self.cls_token = nnx.data(learned(c.width) if c.class_token else None)
        self.registers = nnx.data(learned(c.registers, c.width) if c.registers else None)
        self.positions = learned(c.class_token + c.grid**2, c.width)
        self.input_norm = nnx.data(LayerNorm(c.width, c.epsilon) if c.input_norm else None)
        self.stack = transformer(
            c.width, c.depth, c.heads, c.hidden, activation=c.activation, epsilon=c.epsilon, rngs=rngs
        )
        self.output_norm = LayerNorm(c.width, c.epsilon)
        self.pool = nnx.data(None if c.class_token else AttentionPool(c, rngs))
        self.projection = nnx.data(Linear(c.width, c.output, bias=False, rngs=rngs) if c.projection else None)

    def __call__(
        self, pixels: jax.Array, masks: jax.Array | None = None, mask_token: jax.Array | None = None, keys: Keys = None
    ) -> jax.Array:
        """The tokens. Patches where `masks` is set become `mask_token`."""
        return self._finish(self.stack(self._embed(pixels, masks, mask_token), keys))

    def summary(self, pixels: jax.Array, keys: Keys = None) -> jax.Array:
        """The first token alone, which is the model's embedding of the picture."""
        if self.pool is not None:
            return self(pixels, keys=keys)[:, 0]
        return self._project(self.output_norm(self.stack.first_token(self._embed(pixels), keys)))

    def of_patches(self, pixels: jax.Array, visible: jax.Array) -> jax.Array:
        """The tokens when the tower sees only the patches at the positions `visible`, [batch, count]."""
        x, prefix = self._embed(pixels), self.config.prefix
        seen = jnp.take_along_axis(x[:, prefix:], visible[..., None], 1)
        return self._finish(self.stack(jnp.concatenate([x[:, :prefix], seen], axis=1)))

    def with_blocks(
        self, pixels: jax.Array, blocks: Sequence[int], scaled: Callable[[jax.Array], jax.Array] = lambda x: x
    ) -> tuple[jax.Array, list[jax.Array]]:
        """The tokens, and those after each of `blocks` (counted from 1), which first go through `scaled`.

        Inside a tower without a class token, the patches' maximum stands in as the summary.
        """
        outputs = list(self.stack.outputs(self._embed(pixels)))

        def tokens(x: jax.Array) -> jax.Array:
            patches = x[:, self.config.prefix :]
            return jnp.concatenate([x[:, :1] if self.pool is None else patches.max(1, keepdims=True), patches], axis=1)

        return self._finish(outputs[-1]), [tokens(scaled(outputs[block - 1])) for block in blocks]

    def example_bytes(self) -> int:
        return self.stack.example_bytes(self.config.tokens)

    def forward_bytes(self) -> int:
        """`example_bytes` where no gradient crosses the tower, so that one block is in memory at a time."""
        return self.example_bytes() // self.config.depth

    def _embed(
        self, pixels: jax.Array, masks: jax.Array | None = None, mask_token: jax.Array | None = None
    ) -> jax.Array:
        c, count = self.config, len(pixels)
        if pixels.shape[1] != c.size:  # Towers that are used together share one frame, of the largest size.
            pixels = jax.image.resize(pixels.astype(jnp.float32), (count, c.size, c.size, 3), "bicubic")
        patches = to_patches(pixels, c.patch)
        x = self.embedding(normalise_pixels(patches, c.mean * c.patch**2, c.std * c.patch**2))
        if masks is not None and mask_token is not None:
            x = jnp.where(masks[..., None], mask_token, x)
        if self.cls_token is not None:
            x = jnp.concatenate([jnp.broadcast_to(self.cls_token[...], (count, 1, c.width)), x], axis=1)
        x += self.positions[...]
        if self.registers is not None:
            registers = jnp.broadcast_to(self.registers[...], (count, c.registers, c.width))
            x = jnp.concatenate([x[:, :1], registers, x[:, 1:]], axis=1)
        return x if self.input_norm is None else self.input_norm(x)

    def _finish(self, x: jax.Array) -> jax.Array:
        x = self.output_norm(x)
        if self.pool is not None or self.registers is not None:
            summary = x[:, 0] if self.pool is None else self.pool(x)
            x = jnp.concatenate([summary[:, None], x[:, self.config.prefix :]], axis=1)
        return self._project(x)

    def _project(self, x: jax.Array) -> jax.Array:
        return x if self.projection is None else self.projection(x).astype(jnp.float32)
