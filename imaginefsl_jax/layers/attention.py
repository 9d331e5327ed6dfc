"""Multi-head self-attention."""

from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx

from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.precision import Precision, matmul
from imaginefsl_jax.layers.linear import Initializer, Linear
from imaginefsl_jax.layers.noise import Keys, fold


class Attention(nnx.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        head_width: int | None = None,
        *,
        causal: bool = False,
        init: Initializer | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        inner = heads * (head_width or width // heads)
        self.qkv = Linear(width, 3 * inner, init=init, rngs=rngs)
        self.out = Linear(inner, width, init=init, rngs=rngs)
        self.heads, self.causal = heads, causal
        self.precision = Precision()

    def __call__(self, x: jax.Array, keys: Keys = None, kept: int | None = None) -> jax.Array:
        query, key, value = self._project(x, keys)
        # cuDNN takes head widths that are multiples of 8, up to 128.
        if self.precision.fused_attention and kept is None and query.shape[-1] % 8 == 0 and query.shape[-1] <= 128:
            mixed = rearrange(_fused(query, key, value, self.causal), "b n h d -> b n (h d)")
        else:
            scores = self._scores(query[:, :kept], key)
            # Dividing after the product spares a pass over the scores, and a reduction of them in the backward pass.
            weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(-1, keepdims=True))
            mixed = matmul(weights, _stacked(value), self.precision) / weights.sum(-1, keepdims=True)
            mixed = rearrange(mixed, "(b h) n d -> b n (h d)", h=self.heads)
        return self.out(mixed, None if self.out.lora is None else fold(keys, 1))

    def weights(self, x: jax.Array) -> jax.Array:
        """How much each token attends to each other: [batch, heads, queries, keys]."""
        weights = jax.nn.softmax(self._scores(*self._project(x, None)[:2]))
        return rearrange(weights, "(b h) q k -> b h q k", h=self.heads)

    def _project(self, x: jax.Array, keys: Keys) -> list[jax.Array]:
        parts = jnp.split(self.qkv(x, keys), 3, axis=-1)
        return [rearrange(part, "b n (h d) -> b n h d", h=self.heads) for part in parts]

    def _scores(self, query: jax.Array, key: jax.Array) -> jax.Array:
        query = _stacked(query * query.shape[-1] ** -0.5)
        scores = matmul(query, _stacked(key), self.precision, transpose_b=True).astype(jnp.float32)
        return jnp.where(jnp.tri(query.shape[1], key.shape[1], dtype=bool), scores, -1e30) if self.causal else scores


def _stacked(heads: jax.Array) -> jax.Array:
    """A matrix for each head. With one leading axis, XLA keeps the transpose out of a 16-bit CPU product."""
    return rearrange(heads, "b n h d -> (b h) n d")


def _fused(query: jax.Array, key: jax.Array, value: jax.Array, causal: bool) -> jax.Array:
    """cuDNN's attention, by each device on its own rows.

    JAX's own way of sharing it out puts a memory address in the program, which then never hits the compilation cache.
    """
    batch, tokens = query.shape[:2]

    def attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        lengths: dict[str, Any] = {}
        if tokens % 2 and not causal:
            lengths["query_seq_lengths"] = jnp.full(len(query), tokens + 1, jnp.int32)
            lengths["key_value_seq_lengths"] = jnp.full(len(query), tokens, jnp.int32)
        return jax.nn.dot_product_attention(query, key, value, is_causal=causal, implementation="cudnn", **lengths)

    # A batch of prompts need not divide among the devices. JAX refuses the backward pass at odd lengths, so those get a
    # token that none attends to.
    padding = (0, -batch % jax.device_count()), (0, tokens % 2), (0, 0), (0, 0)
    rows = sharding.by_rows()
    on_each_device = jax.shard_map(attend, mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec, check_vma=False)
    return on_each_device(*(jnp.pad(x, padding) for x in (query, key, value)))[:batch, :tokens]
