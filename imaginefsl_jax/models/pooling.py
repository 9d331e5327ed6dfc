"""From an image's tokens to one vector."""

import jax
import jax.numpy as jnp
from flax import nnx

_EPSILON = 1e-5


def moments(tokens: jax.Array, orders: int = 3, roots: bool = True) -> list[jax.Array]:
    """CLS, then the patches' mean and their second and third central moments, each under its root."""
    tokens = tokens.astype(jnp.float32)
    mean = tokens[:, 1:].mean(1)
    centred = tokens[:, 1:] - mean[:, None]
    second, third = (centred * centred).mean(1), (centred * centred * centred).mean(1)
    if roots:
        second, third = jnp.sqrt(second + _EPSILON), jnp.sign(third) * jnp.cbrt(jnp.abs(third) + _EPSILON)
    return [tokens[:, 0], mean, second, third][: orders + 1]


class Moments(nnx.Module):
    """The higher-order moments (HoM) representation. With no orders it is CLS alone."""

    def __init__(self, width: int, orders: int = 3, roots: bool = True) -> None:
        self.orders, self.roots = orders, roots
        self.size = width * (orders + 1)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return jnp.concatenate(moments(tokens, self.orders, self.roots), axis=-1)
