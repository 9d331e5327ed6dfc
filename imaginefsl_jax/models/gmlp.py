"""gMLP, as timm builds it: the shared block with a gated mixer and no MLP."""

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax.layers.block import Block, Stack, gelu
from imaginefsl_jax.layers.linear import Linear
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import LayerNorm
from imaginefsl_jax.layers.patches import normalise_pixels, to_patches
from imaginefsl_jax.models.architecture import PIXEL_MEAN, PIXEL_STD, Architecture

_EPSILON = 1e-6
_GATE_RATIO = 3


class GatedMixer(nnx.Module):
    """Half of the hidden channels, mixed across tokens, gate the other half."""

    def __init__(self, width: int, tokens: int, *, rngs: nnx.Rngs) -> None:
        gate_width, xavier = _GATE_RATIO * width, nnx.initializers.xavier_uniform()
        self.up = Linear(width, 2 * gate_width, init=xavier, rngs=rngs)
        self.gate_norm = LayerNorm(gate_width)
        # The gate starts at 1, which makes the block a plain MLP.
        self.gate = Linear(tokens, tokens, init=nnx.initializers.normal(1e-6), rngs=rngs)
        self.gate.bias = nnx.Param(jnp.ones(tokens))
        self.down = Linear(gate_width, width, init=xavier, rngs=rngs)

    def __call__(self, x: jax.Array, keys: Keys = None, kept: int | None = None) -> jax.Array:
        values, gates = jnp.split(gelu(self.up(x)), 2, axis=-1)
        return self.down(values * self.gate(self.gate_norm(gates).mT).mT)[:, :kept]


class Gmlp(nnx.Module):
    def __init__(self, architecture: Architecture, classes: int, drop_path: float, *, rngs: nnx.Rngs) -> None:
        width, (depth,), tokens = architecture.width, architecture.depths, architecture.grid**2
        self.architecture = architecture
        self.patches = Linear(3 * architecture.patch**2, width, init=nnx.initializers.lecun_normal(), rngs=rngs)
        blocks = [Block(width, GatedMixer(width, tokens, rngs=rngs), None, _EPSILON) for _ in range(depth)]
        self.stack = Stack(blocks, drop_path)
        self.norm = LayerNorm(width, _EPSILON)
        self.head = Linear(width, classes, init=nnx.initializers.zeros, exact=True, rngs=rngs)

    def __call__(self, pixels: jax.Array, keys: Keys = None) -> jax.Array:
        x = self.patches(to_patches(normalise_pixels(pixels, PIXEL_MEAN, PIXEL_STD), self.architecture.patch))
        return self.head(self.norm(self.stack(x.astype(jnp.float32), keys)).mean(1))

    def example_bytes(self) -> int:
        return self.stack.example_bytes(self.architecture.grid**2)
