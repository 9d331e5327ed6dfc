"""Each representation against a calculation of its own, and its size against the paper's."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats
from flax import nnx
from golden import error

from imaginefsl_jax import weights
from imaginefsl_jax.models.adapter import POOLINGS, Adapter, AdapterConfig
from imaginefsl_jax.models.heads import HeadConfig, PrototypeHead
from imaginefsl_jax.models.second_order import matrix_square_root

TOKENS = np.random.default_rng(0).gamma(2, 0.5, (2, 41, 8)).astype(np.float32) - 1


def pooled(name):
    pool = POOLINGS[name](8, nnx.Rngs(0))
    ours = nnx.jit(lambda pool: pool(TOKENS))(pool)
    assert ours.shape == (2, pool.size)
    return ours, {key: np.float64(array) for key, array in weights.arrays(pool).items()}


def test_sizes_match_table_s3():
    sizes = {name: nnx.eval_shape(lambda pool=pool: pool(512, nnx.Rngs(0))).size for name, pool in POOLINGS.items()}
    assert sizes == {
        "cls": 512,
        "hom1": 1024,
        "hom2": 1536,
        "hom": 2048,
        "hom_no_roots": 2048,
        "g2denet": 8385,
        "mp": 2087,
    }
    head = nnx.eval_shape(lambda: PrototypeHead(8385, HeadConfig(), nnx.Rngs(0)))
    assert [layer.kernel.shape[1] for layer in (head.first, head.second, head.third)] == [512, 1024, 256]


@pytest.mark.parametrize(("name", "parts"), [("cls", 1), ("hom1", 2), ("hom2", 3), ("hom", 4), ("hom_no_roots", 4)])
def test_moments_match_scipy(name, parts):
    second, third = scipy.stats.moment(np.float64(TOKENS[:, 1:]), order=[2, 3], axis=1)
    if name != "hom_no_roots":
        second, third = np.sqrt(second), np.cbrt(third)
    assert error(pooled(name)[0], np.hstack([TOKENS[:, 0], TOKENS[:, 1:].mean(1), second, third][:parts])) < 1e-4


def test_g2denet_is_the_root_of_the_embedded_gaussian():
    ours, values = pooled("g2denet")
    for row, tokens in zip(ours, TOKENS @ values["reduction.kernel"] + values["reduction.bias"], strict=True):
        mean = tokens.mean(0)[:, None]
        gaussian = np.block([[np.cov(tokens.T, bias=True) + mean @ mean.T, mean], [mean.T, np.ones((1, 1))]])
        assert error(matrix_square_root(np.float32(gaussian), 16), scipy.linalg.sqrtm(gaussian)) < 1e-4
        # Newton-Schulz acts on each eigenvalue alone.
        eigenvalues, vectors = np.linalg.eigh(gaussian)
        reached = np.sqrt(eigenvalues / eigenvalues.sum())
        for _ in range(5):
            reached *= (3 - reached**2) / 2
        root = (vectors * reached * np.sqrt(eigenvalues)) @ vectors.T
        assert error(row, root[np.triu_indices(9)]) < 1e-4


def test_mp_convolves_the_cross_covariances_of_adjacent_heads():
    def convolve(maps, kernel):
        return np.stack([scipy.signal.correlate(maps, weights, "valid")[0, ::2, ::2] for weights in kernel])

    ours, values = pooled("mp")
    for row, tokens in zip(ours, TOKENS, strict=True):
        heads = np.split(tokens[1:] @ values["projection.kernel"] + values["projection.bias"], 8, axis=1)
        heads = [scipy.stats.zscore(head, axis=1) for head in heads]
        maps = np.stack([a.T @ b / 40 for a, b in zip(heads, heads[1:], strict=False)])
        maps = convolve(maps / np.linalg.norm(maps, axis=1, keepdims=True), values["first"])
        maps = convolve(maps * scipy.special.ndtr(maps), values["second"])
        assert np.array_equal(row[:8], tokens[0]) and error(row[8:], maps.ravel()) < 1e-3


@pytest.mark.parametrize("name", ["g2denet", "mp"])
def test_equal_tokens_give_finite_gradients(name):
    pool = POOLINGS[name](8, nnx.Rngs(0))
    assert np.isfinite(jax.jit(jax.grad(lambda tokens: pool(tokens).sum()))(np.zeros((1, 5, 8), np.float32))).all()


def test_cls_attention_is_that_of_the_last_block():
    adapter = Adapter(AdapterConfig(8, 2, 2, 4, 16), nnx.Rngs(0))
    entering, ours = nnx.jit(lambda a: (a.stack.blocks[0](TOKENS), a.cls_attention(TOKENS)))(adapter)
    qkv = adapter.stack.blocks[1].mixer.qkv
    projected = scipy.stats.zscore(np.float64(entering), axis=-1) @ np.float64(qkv.kernel[...]) + qkv.bias[...]
    query, key, _ = np.moveaxis(np.reshape(projected, (2, 41, 3, 2, 4)), 2, 0)
    assert error(ours, scipy.special.softmax(np.einsum("bhd,bnhd->bhn", query[:, 0], key) / 2, -1)[..., 1:]) < 1e-4
