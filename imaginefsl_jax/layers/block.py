"""The one pre-norm block, and a stack of them."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax.layers.attention import Attention
from imaginefsl_jax.layers.linear import Initializer, Linear
from imaginefsl_jax.layers.noise import Keys, fold, path_scales
from imaginefsl_jax.layers.norm import LayerNorm


def gelu(x: jax.Array) -> jax.Array:
    """Exact GELU. `jax.nn.gelu` goes through erfc, which takes twice as long."""
    x = x.astype(jnp.float32)
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def quick_gelu(x: jax.Array) -> jax.Array:
    """`x * sigmoid(1.702 x)`, which OpenAI's CLIP was trained with."""
    x = x.astype(jnp.float32)
    return 0.5 * x * (1 + jnp.tanh(0.851 * x))


def tanh_gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x.astype(jnp.float32), approximate=True)


def swiglu(x: jax.Array) -> jax.Array:
    """The first half of the values gates the second."""
    gates, values = jnp.split(x.astype(jnp.float32), 2, axis=-1)
    return jax.nn.silu(gates) * values


ACTIVATIONS = {"gelu": gelu, "quick_gelu": quick_gelu, "tanh_gelu": tanh_gelu, "swiglu": swiglu}


class Mlp(nnx.Module):
    def __init__(
        self, width: int, hidden: int, activation: str = "gelu", *, init: Initializer | None = None, rngs: nnx.Rngs
    ) -> None:
        self.up = Linear(width, 2 * hidden if activation == "swiglu" else hidden, init=init, rngs=rngs)
        self.down = Linear(hidden, width, init=init, rngs=rngs)
        self.activation = activation

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.down(ACTIVATIONS[self.activation](self.up(x)))


class Block(nnx.Module):
    """`x += mixer(norm(x))`, then, if there is an MLP, `x += mlp(norm(x))`.

    Given `kept`, the block and its mixer read every token but work out only that many, from the first on.
    """

    def __init__(self, width: int, mixer: nnx.Module, mlp: Mlp | None, epsilon: float = 1e-5) -> None:
        self.mixer_norm = LayerNorm(width, epsilon)
        self.mixer = mixer
        self.mlp_norm = nnx.data(None if mlp is None else LayerNorm(width, epsilon))
        self.mlp = nnx.data(mlp)

    def __call__(
        self, x: jax.Array, keys: Keys = None, path_scales: jax.Array | None = None, kept: int | None = None
    ) -> jax.Array:
        def scaled(branch: jax.Array, number: int) -> jax.Array:
            return branch if path_scales is None else branch * path_scales[number, :, None, None]

        x = x[:, :kept] + scaled(self.mixer(self.mixer_norm(x), keys, kept), 0)
        if self.mlp is not None and self.mlp_norm is not None:
            x += scaled(self.mlp(self.mlp_norm(x)), 1)
        return x


class Stack(nnx.Module):
    """Blocks in a row. `drop_path` is one rate for all blocks, or a rate for each."""

    def __init__(self, blocks: Sequence[Block], drop_path: float | Sequence[float] = 0.0) -> None:
        self.blocks = nnx.List(blocks)
        self.drop_path = tuple(drop_path) if isinstance(drop_path, Sequence) else (drop_path,) * len(blocks)

    def __call__(self, x: jax.Array, keys: Keys = None) -> jax.Array:
        return [x, *self.outputs(x, keys)][-1]

    def first_token(self, x: jax.Array, keys: Keys = None) -> jax.Array:
        """`self(x, keys)[:, 0]`, which spares the last block three quarters of its work."""
        return [x, *self.outputs(x, keys, kept=1)][-1][:, 0]

    def outputs(self, x: jax.Array, keys: Keys = None, kept: int | None = None) -> Iterator[jax.Array]:
        """The tokens after each block. `kept` is for the last one."""
        scales = path_scales(keys, self.drop_path)
        for number, block in enumerate(self.blocks):
            last = number == len(self.blocks) - 1
            x = block(x, fold(keys, number), None if scales is None else scales[number], kept if last else None)
            yield x

    def example_bytes(self, tokens: int) -> int:
        """Roughly what the backward pass keeps for one example: twenty float32 copies of its tokens in each block."""
        return sum(20 * 4 * tokens * block.mixer_norm.scale.shape[0] for block in self.blocks)


def transformer(
    width: int,
    depth: int,
    heads: int,
    hidden: int,
    *,
    head_width: int | None = None,
    activation: str = "gelu",
    causal: bool = False,
    drop_path: float | Sequence[float] = 0.0,
    epsilon: float = 1e-5,
    init: Initializer | None = None,
    rngs: nnx.Rngs,
) -> Stack:
    def block() -> Block:
        attention = Attention(width, heads, head_width, causal=causal, init=init, rngs=rngs)
        return Block(width, attention, Mlp(width, hidden, activation, init=init, rngs=rngs), epsilon)

    return Stack([block() for _ in range(depth)], drop_path)
