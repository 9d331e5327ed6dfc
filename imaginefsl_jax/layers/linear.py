"""The linear layer, and the switch that sets a model's precision."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax.devices.precision import Precision, matmul
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.weights import Frozen, M, replace

Initializer = Callable[..., jax.Array]
# PyTorch's and timm's truncated normal cuts at ±2, a hundred deviations out, so it is a plain normal.
SMALL_NORMAL = nnx.initializers.normal(0.02)


def pytorch_uniform(key: jax.Array, shape: tuple[int, ...], fan_in: int) -> jax.Array:
    return jax.random.uniform(key, shape, minval=-(fan_in**-0.5), maxval=fan_in**-0.5)


class Linear(nnx.Module):
    """`x @ kernel + bias`. It starts as PyTorch's does or, given `init`, with that kernel and a zero bias.

    An `exact` layer stays in float32, as a classifier should: 16 bits are too few for logits that lie close together.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        bias: bool = True,
        init: Initializer | None = None,
        exact: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        shape = (inputs, outputs)
        self.kernel = nnx.Param(init(rngs.params(), shape) if init else pytorch_uniform(rngs.params(), shape, inputs))
        self.bias: nnx.Param | None = nnx.data(None)
        if bias:
            self.bias = nnx.Param(jnp.zeros(outputs) if init else pytorch_uniform(rngs.params(), (outputs,), inputs))
        self.lora: Any = nnx.data(None)
        self.precision = Precision()
        self.exact = exact

    def __call__(self, x: jax.Array, keys: Keys = None) -> jax.Array:
        y = matmul(x, self.kernel[...], self.precision)
        if self.bias is not None:
            y += self.bias[...].astype(y.dtype)
        return y if self.lora is None else y + self.lora(x, keys, self.precision).astype(y.dtype)


def with_precision(module: M, precision: Precision) -> M:
    """A copy of the module that multiplies in `precision`. Frozen kernels are stored in it too."""
    module = replace(module, {})
    child: Any
    for _, child in nnx.iter_modules(module):
        if getattr(child, "exact", False):
            continue
        if hasattr(child, "precision"):
            child.precision = precision
        if isinstance(child, Linear) and isinstance(child.kernel, Frozen):
            child.kernel.set_value(child.kernel.get_value().astype(jnp.dtype(precision.dtype)))
    return module
