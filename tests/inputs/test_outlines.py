import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_images

from imaginefsl_jax.inputs.outlines import canny, otsu

cv2 = pytest.importorskip("cv2")


def test_photos_come_out_as_in_opencv():
    for photo in load_sample_images().images:
        levels = np.asarray(Image.fromarray(photo).convert("L"))
        np.testing.assert_array_equal(otsu(levels), cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1])
        np.testing.assert_array_equal(canny(levels, 100, 200), cv2.Canny(levels, 100, 200) > 0)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 25, 50, 255]))
def test_ties_and_borders_come_out_as_in_opencv(seed, height, width, step):
    levels = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8) // step * step
    np.testing.assert_array_equal(canny(levels, 100, 200), cv2.Canny(levels, 100, 200) > 0)


@pytest.mark.parametrize("level", [0, 7, 255])
def test_a_plain_picture_is_thresholded_as_in_opencv(level):
    levels = np.full((3, 4), level, np.uint8)
    np.testing.assert_array_equal(otsu(levels), cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1])
