import jax
import numpy as np
import pytest
from PIL import Image, ImageFilter

from imaginefsl_jax.augment import filters


@pytest.mark.parametrize("sigma", [0.1, 0.5, 1.0, 1.5, filters.LARGEST_SIGMA])
def test_blur_equals_pillows(photo, sigma):
    # Noise of full contrast shows any difference between the kernels.
    noise = np.random.default_rng(0).integers(0, 2, (48, 48, 3), np.uint8) * 255
    expected = Image.fromarray(noise).filter(ImageFilter.GaussianBlur(sigma))
    errors = photo.errors(jax.jit(filters.blur)(noise.transpose(2, 0, 1), sigma), expected)
    # Pillow rounds, by up to half a level, after each of its six passes, and extends the edges anew for each.
    assert errors[6:-6, 6:-6].max() <= 3 and errors.mean() < (1.5 if sigma == 0.1 else 0.7)


def test_smooth_equals_pillows(picture):
    assert not picture.errors(jax.jit(filters.smooth)(picture.array), picture.pil.filter(ImageFilter.SMOOTH)).any()
