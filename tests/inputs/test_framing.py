import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from imaginefsl_jax.inputs.framing import Framing


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.fixture(scope="module")
def transforms():
    return pytest.importorskip("torchvision.transforms")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(3, 150), st.integers(3, 150), st.sampled_from([None, 37]))
def test_the_centre_equals_torchvision(transforms, width, height, resize):
    image = noise(width, height)
    resized = transforms.Resize(resize or 32, transforms.InterpolationMode.BICUBIC)(image)
    np.testing.assert_array_equal(Framing(32, shorter_side=resize)(image), transforms.CenterCrop(32)(resized))


@pytest.mark.parametrize("resampling", ["bicubic", "bilinear"])
def test_the_whole_picture_is_squeezed_as_by_torchvision(transforms, resampling):
    image, squeeze = noise(90, 20), transforms.Resize((32, 32), transforms.InterpolationMode(resampling))
    np.testing.assert_array_equal(Framing(32, "whole", resampling=resampling)(image), squeeze(image))


@pytest.mark.parametrize(("rounds_down", "left"), [(True, 1), (False, 2)])
def test_an_odd_margin_is_rounded_as_asked(rounds_down, left):
    image = noise(11, 8)
    np.testing.assert_array_equal(Framing(8, rounds_down=rounds_down)(image), np.asarray(image)[:, left : left + 8])


@pytest.mark.parametrize("keeps", ["whole", "centre"])
@pytest.mark.parametrize("size", [(1, 1), (1, 200_000), (200_000, 2)])
def test_tiny_pictures_and_thin_strips(size, keeps):
    framed = Framing(224, keeps)(Image.new("RGB", size, (1, 2, 3)))
    assert framed.shape == (224, 224, 3) and (framed == (1, 2, 3)).all()


def test_a_strip_is_cropped_in_its_middle():
    image = noise(1000, 8)
    whole = np.asarray(image.resize((2000, 16), Image.Resampling.BICUBIC), int)
    assert np.abs(Framing(16)(image) - whole[:, 992:1008]).max() <= 1


def test_a_change_of_what_is_kept_drops_the_margin_and_not_the_resampling():
    framing = Framing(8, "centre", 9, "bilinear")
    assert framing.keeping("centre") == framing
    assert framing.keeping("whole") == Framing(8, "whole", resampling="bilinear")


def test_a_crop_cannot_be_larger_than_the_picture():
    with pytest.raises(ValueError, match="shorter side of 7"):
        Framing(8, shorter_side=7)
