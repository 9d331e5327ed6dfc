import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy.stats import ks_2samp
from timm.data.transforms import RandomResizedCropAndInterpolation

from imaginefsl_jax.augment import cropping
from imaginefsl_jax.augment.boxes import Box


@pytest.mark.parametrize("box", [(0, 0, 48, 48), (5, 9, 11, 14), (2, 20, 45, 24), (47, 47, 1, 1)])
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True)])
def test_resized_crop_equals_pillows(picture, box, flips):
    top, left, height, width = box
    expected = np.asarray(picture.pil.crop((left, top, left + width, top + height)).resize((24, 24), Image.BICUBIC))
    crop = jax.jit(cropping.resized_crop, static_argnums=3)
    result = crop(picture.array, Box(*box), jnp.array(flips), 24)
    errors = picture.errors(result, np.flip(expected, np.flatnonzero(flips)))
    assert errors.max() <= 1 and errors.mean() < 0.02


@jax.jit
def draw_many(height, width):
    keys = jax.random.split(jax.random.key(0), 3000)
    return jax.vmap(lambda key: cropping.draw_crop(key, height, width, (0.08, 1.0)))(keys)


@pytest.mark.parametrize("height, width", [(362, 362), (100, 250), (400, 20), (2, 3)])
def test_crops_fit_and_follow_timms_distribution(height, width):
    random.seed(0)
    image = Image.new("L", (width, height))
    theirs = [RandomResizedCropAndInterpolation.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    ours = top, left, tall, wide = np.asarray(draw_many(height, width))
    assert (top >= 0).all() and (left >= 0).all() and (tall > 0).all() and (wide > 0).all()
    assert (top + tall <= height).all() and (left + wide <= width).all()
    for our_side, their_side in zip(ours, np.transpose(theirs), strict=True):
        assert ks_2samp(our_side, their_side).statistic < 0.05
