import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from timm.data.random_erasing import RandomErasing

from imaginefsl_jax.augment import erasing
from imaginefsl_jax.augment.boxes import Box


def test_rectangles_follow_timms_distribution():
    random.seed(0)
    erased = RandomErasing(1, mode="pixel", device="cpu")(torch.zeros(3000, 1, 40, 40)).numpy()[:, 0] != 0
    rows, columns = erased.any(2), erased.any(1)
    theirs = rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)
    ours = jax.jit(jax.vmap(lambda key: erasing.draw_erasure(key, 40)))(jax.random.split(jax.random.key(0), 3000))
    for our_side, their_side in zip(ours, theirs, strict=True):
        assert ks_2samp(np.asarray(our_side), their_side).statistic < 0.05


def test_the_box_alone_becomes_unit_noise_once_normalised():
    result = np.array(
        jax.jit(erasing.erase)(jax.random.key(0), jnp.full((3, 64, 64), 9.0), Box(*jnp.array([4, 8, 50, 40])))
    )
    noise = (result[:, 4:54, 8:48] / 255 - 0.5) / 0.5
    assert noise.mean() == pytest.approx(0, abs=0.05) and noise.std() == pytest.approx(1, abs=0.05)
    assert (result != 9).sum() == noise.size
