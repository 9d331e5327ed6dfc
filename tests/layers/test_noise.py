import jax
import numpy as np
import pytest

from imaginefsl_jax.layers.noise import dropout, path_scales

KEYS = jax.random.split(jax.random.key(0), 64)


def test_dropout_is_unbiased_independent_and_tied_to_the_example():
    dropped = np.asarray(dropout(np.ones((64, 50, 96), np.float32), KEYS, 0.1))
    assert dropped.mean() == pytest.approx(1, abs=0.003) and (dropped == 0).mean() == pytest.approx(0.1, abs=0.002)
    for axis in range(3):
        assert abs(np.corrcoef(dropped.ravel(), np.roll(dropped, 1, axis).ravel())[0, 1]) < 0.01
    np.testing.assert_array_equal(dropout(np.ones((2, 50, 96), np.float32), KEYS[5:7], 0.1), dropped[5:7])


def test_drop_path_has_each_blocks_rate():
    scales = np.asarray(path_scales(jax.random.split(jax.random.key(0), 4000), (0.0, 0.1, 0.5)))
    np.testing.assert_allclose((scales == 0).mean((1, 2)), [0, 0.1, 0.5], atol=0.02)
    np.testing.assert_allclose(scales.mean((1, 2)), 1, atol=0.04)
    assert path_scales(None, (0.1,)) is None
