"""Normalisation, in float32 whatever comes in."""

import jax
import jax.numpy as jnp
from flax import nnx


def standardise(x: jax.Array, epsilon: float = 1e-5) -> jax.Array:
    """Zero mean and unit variance over the last axis."""
    x = x.astype(jnp.float32)
    x -= x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)


def unit(x: jax.Array, axis: int = -1) -> jax.Array:
    """Unit length, with a finite value and gradient at zero."""
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(axis, keepdims=True), 1e-24))


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = 1e-5) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width))
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        return standardise(x, self.epsilon) * self.scale[...] + self.bias[...]
