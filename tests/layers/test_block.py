import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from golden import error

from imaginefsl_jax import weights
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.layers.lora import LoraConfig, with_lora


def value_and_gradients(module, function, x):
    """The output, then the gradients of the input and of every weight, each as one vector."""

    def both(arrays, x):
        value, backward = jax.vjp(lambda a, x: function(weights.assemble(nnx.graphdef(module), a), x), arrays, x)
        of_arrays, of_x = backward(jnp.sin(jnp.arange(value.size)).reshape(value.shape))
        return value, of_x, jnp.concatenate([array.ravel() for array in of_arrays.values()])

    return jax.jit(both)(weights.arrays(module), x)


@pytest.mark.parametrize("causal", [False, True])
def test_the_first_token_alone_equals_that_of_the_whole_pass(causal):
    rngs, keys = nnx.Rngs(0), jax.random.split(jax.random.key(0), 6)
    stack = transformer(16, 2, 2, 32, causal=causal, drop_path=0.3, rngs=rngs)
    stack = with_lora(stack, LoraConfig(rank=2, alpha=2, dropout=0.5), rngs)
    stack = weights.replace(stack, {k: v + 0.1 for k, v in weights.arrays(stack).items() if k.endswith("lora.up")})
    x = np.random.default_rng(0).standard_normal((6, 5, 16), np.float32)
    alone = value_and_gradients(stack, lambda stack, x: stack.first_token(x, keys), x)
    whole = value_and_gradients(stack, lambda stack, x: stack(x, keys)[:, 0], x)
    assert max(error(a, np.float64(b)) for a, b in zip(alone, whole, strict=True)) < 1e-5


# XLA rewrites the transposes around a product differently wherever an axis has length one.
@pytest.mark.parametrize(("batch", "tokens", "heads"), [(1, 50, 1), (1, 197, 2), (3, 50, 1), (2, 1, 2), (2, 197, 3)])
def test_a_block_of_any_shape_trains_in_16_bits(batch, tokens, heads):
    stack = transformer(64 * heads, 1, heads, 256, rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).standard_normal((batch, tokens, 64 * heads), np.float32)
    narrow, exact = (
        value_and_gradients(with_precision(stack, precision), lambda stack, x: stack(x), x)
        for precision in (Precision("bfloat16"), Precision())
    )
    assert max(error(a, np.float64(b)) for a, b in zip(narrow, exact, strict=True)) < 0.02
