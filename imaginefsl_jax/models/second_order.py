"""The covariance poolings that the paper compares with HoM: G2DeNet and moment probing (Table S-3)."""

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx

from imaginefsl_jax.layers.block import gelu
from imaginefsl_jax.layers.linear import Linear, pytorch_uniform
from imaginefsl_jax.layers.norm import LayerNorm, unit


def matrix_square_root(matrices: jax.Array, iterations: int = 5) -> jax.Array:
    """iSQRT-COV: Newton-Schulz steps on matrices of unit trace. Five leave the smallest eigenvalues short of their
    roots, which keeps the gradient finite where there are fewer tokens than dimensions."""
    identity = jnp.eye(matrices.shape[-1])
    trace = jnp.trace(matrices, axis1=-2, axis2=-1)[..., None, None]
    root, inverse_root = matrices / trace, identity
    with jax.default_matmul_precision("highest"):
        for _ in range(iterations):
            correction = (3 * identity - inverse_root @ root) / 2
            root, inverse_root = root @ correction, correction @ inverse_root
    return root * jnp.sqrt(trace)


class Gaussian(nnx.Module):
    """G2DeNet: the upper triangle of the square root of [[covariance + mean mean', mean], [mean', 1]]."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        reduced = min(width, 128)
        self.reduction = Linear(width, reduced, exact=True, rngs=rngs)
        self.size = (reduced + 1) * (reduced + 2) // 2

    def __call__(self, tokens: jax.Array) -> jax.Array:
        # That matrix is the second moment of the tokens with a 1 appended.
        x = jnp.pad(self.reduction(tokens), ((0, 0), (0, 0), (0, 1)), constant_values=1)
        root = matrix_square_root(jnp.matmul(x.mT, x, precision="highest") / x.shape[1])
        return root[:, *np.triu_indices(x.shape[-1])]


class CrossCovariances(nnx.Module):
    """Moment probing (MP): CLS, and two convolutions over the cross-covariances of adjacent heads of the patches."""

    def __init__(self, width: int, rngs: nnx.Rngs, heads: int = 8, head_width: int = 64) -> None:
        pairs, side = heads - 1, ((head_width - 1) // 2 - 1) // 2
        self.heads = heads
        self.projection = Linear(width, heads * head_width, exact=True, rngs=rngs)
        self.norm = LayerNorm(head_width)
        self.first, self.second = (
            nnx.Param(pytorch_uniform(rngs.params(), (pairs, pairs, 3, 3), 9 * pairs)) for _ in range(2)
        )
        self.size = width + pairs * side**2

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = self.norm(rearrange(self.projection(tokens[:, 1:]), "b n (h d) -> b h n d", h=self.heads))
        # As in MP's released code, a head loses one mean, not one for each feature, and columns get unit length.
        x -= x.mean((2, 3), keepdims=True)
        x = unit(jnp.matmul(x[:, :-1].mT, x[:, 1:], precision="highest"), axis=2)
        x = gelu(jax.lax.conv(x, self.first[...], (2, 2), "VALID", precision="highest"))
        x = jax.lax.conv(x, self.second[...], (2, 2), "VALID", precision="highest")
        return jnp.concatenate([tokens[:, 0], x.reshape(len(x), -1)], axis=-1)
