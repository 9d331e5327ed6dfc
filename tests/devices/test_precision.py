from types import SimpleNamespace

import jax
import numpy as np
import pytest
from golden import error

from imaginefsl_jax.devices.precision import Precision, choose_precision, matmul


@pytest.mark.parametrize(
    ("platform", "capability", "dtype", "fused"),
    [("gpu", "7.5", "float16", False), ("gpu", "8.0", "bfloat16", True), ("gpu", "10.0", "bfloat16", True)]
    + [("gpu", "gfx90a", "bfloat16", False), ("tpu", "", "bfloat16", False)],
)
def test_each_card_gets_a_precision_that_it_has(platform, capability, dtype, fused):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    assert choose_precision("auto", device) == Precision(dtype, platform, fused)


@pytest.mark.parametrize("precision", [Precision("bfloat16"), Precision("float16"), Precision("bfloat16", "tpu")])
@pytest.mark.parametrize("shapes", [((3, 5, 16), (16, 7)), ((2, 3, 9, 9), (2, 3, 9, 4)), ((2, 9, 4), (2, 4, 9))])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_and_even_tiny_gradients_stay_close(precision, shapes, transposed):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in shapes)
    # Far below the smallest float16.
    cotangent = 1e-12 * rng.standard_normal((a @ b).shape, np.float32)
    b = b.mT if transposed else b

    def value_and_gradients(precision):
        value, backward = jax.vjp(lambda a, b: matmul(a, b, precision, transpose_b=transposed).astype("float32"), a, b)
        return value, *backward(cotangent)

    both = jax.jit(lambda: (value_and_gradients(precision), value_and_gradients(Precision())))()
    for ours, exact in zip(*both, strict=True):
        assert ours.dtype == np.float32 and error(ours, np.float64(exact)) < 0.01


def test_a_product_can_be_transposed_on_a_cpu():
    ones = np.ones((64, 64), np.float32)
    np.testing.assert_array_equal(jax.jit(lambda a: matmul(a, a, Precision("bfloat16")).T)(ones), 64 * ones)


def test_gathered_columns_can_be_multiplied_on_a_cpu():
    ones, columns = np.ones((8, 128, 128), np.float32), np.triu_indices(128)
    kernel = np.ones((len(columns[0]), 64), np.float32)
    product = jax.jit(lambda a, b: matmul(a[:, columns[0], columns[1]], b, Precision("bfloat16")))(ones, kernel)
    np.testing.assert_array_equal(product, np.full((8, 64), len(kernel)))
