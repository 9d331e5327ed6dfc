"""Low-rank updates of a model's attention layers."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.devices.precision import Precision, matmul
from imaginefsl_jax.layers.attention import Attention
from imaginefsl_jax.layers.linear import Linear, pytorch_uniform
from imaginefsl_jax.layers.noise import Keys, dropout
from imaginefsl_jax.weights import Arrays, Frozen, M


@dataclasses.dataclass(frozen=True)
class LoraConfig:
    rank: int
    alpha: float
    dropout: float


class Lora(nnx.Module):
    """An update with its own factors for each of `parts` equal slices of a layer's output (q, k and v, say)."""

    def __init__(self, layer: Linear, parts: int, config: LoraConfig, rngs: nnx.Rngs) -> None:
        (inputs, outputs), rank = layer.kernel.shape, config.rank
        self.down = nnx.Param(pytorch_uniform(rngs.params(), (inputs, parts * rank), inputs))
        self.up = nnx.Param(jnp.zeros((rank, outputs)))
        # An array, so that trials that differ in it share one compilation.
        self.alpha = Frozen(jnp.float32(config.alpha))
        self.parts, self.rank, self.dropout = parts, rank, config.dropout

    def __call__(self, x: jax.Array, keys: Keys, precision: Precision) -> jax.Array:
        return matmul(matmul(dropout(x, keys, self.dropout), self.down[...], precision), self._spread_up(), precision)

    def update(self) -> jax.Array:
        """What merging adds to the kernel."""
        return matmul(self.down[...], self._spread_up(), Precision())

    def settings(self) -> LoraConfig:
        return LoraConfig(self.rank, float(self.alpha[...]), self.dropout)

    def _spread_up(self) -> jax.Array:
        # One block-diagonal product is quicker than a product for each part and a concatenation.
        blocks = jnp.split(self.up[...], self.parts, axis=1)
        return self.alpha[...] / self.rank * jax.scipy.linalg.block_diag(*blocks)


def with_lora(module: M, config: LoraConfig, rngs: nnx.Rngs) -> M:
    """A copy of the module with an update on q, k, v and the output of every attention layer. They start at zero."""
    module = weights.replace(module, {})
    for _, child in list(nnx.iter_modules(module)):
        if isinstance(child, Attention):
            child.qkv.lora = Lora(child.qkv, 3, config, rngs)
            child.out.lora = Lora(child.out, 1, config, rngs)
    return module


def merged_arrays(module: nnx.Module) -> Arrays:
    """The arrays of the same module without LoRA, with each update added to its kernel."""
    module = weights.replace(module, {})
    for _, child in list(nnx.iter_modules(module)):
        if isinstance(child, Linear) and child.lora is not None:
            child.kernel.set_value(child.kernel[...] + child.lora.update())
            child.lora = None
    return weights.arrays(module)
