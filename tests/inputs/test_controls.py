import numpy as np
import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.controls import with_control


@pytest.fixture
def square():
    """A dim orange square on a darker ground, which a threshold of 128 would lose."""
    pixels = np.full((1, 20, 20, 3), 10, np.uint8)
    pixels[0, 5:15, 5:15] = (160, 100, 20)
    return ImageSet.from_arrays(pixels, [0], ["square"])


def levels(images, control):
    pixels = np.asarray(with_control(images, control).image(0))
    assert (pixels == pixels[..., :1]).all()
    return pixels[..., 0]


def test_colour_changes_nothing_and_grey_keeps_the_luma(square):
    assert with_control(square, "colour") is square
    assert set(levels(square, "grey").ravel()) == {10, round(0.299 * 160 + 0.587 * 100 + 0.114 * 20)}


def test_otsu_finds_the_threshold_between_the_two_levels(square):
    np.testing.assert_array_equal(levels(square, "otsu"), np.pad(np.full((10, 10), 255), 5))


def test_canny_keeps_the_outline_alone(square):
    edges = levels(square, "canny")
    assert set(edges.ravel()) == {0, 255} and 32 <= (edges > 0).sum() <= 44
    assert not edges[7:13, 7:13].any() and edges[4:16, 4:16].sum() == edges.sum()


def test_an_unknown_control_is_refused(square):
    with pytest.raises(UserError, match="Did you mean grey"):
        with_control(square, "gray")
