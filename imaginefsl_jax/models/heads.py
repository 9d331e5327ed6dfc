"""DINO's projection head."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax.devices.precision import Precision, matmul
from imaginefsl_jax.layers.block import gelu
from imaginefsl_jax.layers.linear import SMALL_NORMAL, Linear, pytorch_uniform
from imaginefsl_jax.layers.norm import unit


@dataclasses.dataclass(frozen=True)
class HeadConfig:
    hidden: int = 1024
    bottleneck: int = 256
    prototypes: int = 4096


class PrototypeHead(nnx.Module):
    """Three layers, then the cosine with each prototype."""

    def __init__(self, inputs: int, config: HeadConfig, rngs: nnx.Rngs) -> None:
        # The paper halves the first layer for a representation as large as G2DeNet's.
        first = config.hidden // 2 if inputs > 8000 else config.hidden
        self.first = Linear(inputs, first, init=SMALL_NORMAL, rngs=rngs)
        self.second = Linear(first, config.hidden, init=SMALL_NORMAL, rngs=rngs)
        self.third = Linear(config.hidden, config.bottleneck, init=SMALL_NORMAL, rngs=rngs)
        shape = (config.bottleneck, config.prototypes)
        self.prototypes = nnx.Param(pytorch_uniform(rngs.params(), shape, config.bottleneck))
        self.precision = Precision()

    def __call__(self, x: jax.Array) -> jax.Array:
        x = unit(self.third(gelu(self.second(gelu(self.first(x))))))
        return matmul(x, unit(self.prototypes[...], axis=0), self.precision).astype(jnp.float32)
