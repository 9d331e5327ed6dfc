import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from imaginefsl_jax.inputs import crops
from imaginefsl_jax.inputs.crops import center_crop, random_box, random_crop


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.fixture(scope="module")
def transforms():
    return pytest.importorskip("torchvision.transforms")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(3, 150), st.integers(3, 150), st.sampled_from([None, 37]))
def test_center_crop_equals_torchvision(transforms, width, height, resize):
    image = noise(width, height)
    resized = transforms.Resize(resize or 32, transforms.InterpolationMode.BICUBIC)(image)
    np.testing.assert_array_equal(center_crop(image, 32, resize), transforms.CenterCrop(32)(resized))


@pytest.mark.parametrize("width, height", [(100, 100), (160, 60), (20, 400)])
def test_boxes_are_distributed_as_torchvisions(transforms, width, height):
    import torch
    from scipy.stats import ks_2samp

    torch.manual_seed(0)
    rng, image = np.random.default_rng(0), noise(width, height)
    ours = np.array([random_box(width, height, (0.08, 1), rng) for _ in range(1500)])
    top, left, h, w = np.array(
        [transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    ).T
    sides = ours[:, 2:] - ours[:, :2]
    for one, other in zip((*ours.T, sides[:, 0] / sides[:, 1]), (left, top, left + w, top + h, w / h), strict=True):
        assert ks_2samp(one, other, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("side", [12, 32, 50, 300])
@pytest.mark.parametrize("resizer", [crops.simd, None], ids=["default", "pillow"])
def test_random_crop_is_pillows_bicubic_but_for_rounding(side, resizer, monkeypatch):
    monkeypatch.setattr(crops, "simd", resizer)
    # Mid-range values: where the kernel overshoots, the two clip in a different order.
    image = noise(side, side).point(lambda value: 64 + value // 2)
    box = random_box(side, side, (0.32, 1), np.random.default_rng(side))
    expected = np.asarray(image.crop(box).resize((32, 32), Image.Resampling.BICUBIC), int)
    assert np.abs(random_crop(image, 32, (0.32, 1), np.random.default_rng(side)) - expected).max() <= 2


@pytest.mark.parametrize("size", [(1, 1), (1, 200_000), (200_000, 2)])
def test_tiny_pictures_and_thin_strips(size):
    image = Image.new("RGB", size, (1, 2, 3))
    for crop in (center_crop(image, 224), random_crop(image, 224, (0.08, 1), np.random.default_rng(0))):
        assert crop.shape == (224, 224, 3)
        assert (crop == (1, 2, 3)).all()


def test_a_strip_is_cropped_in_its_middle():
    image = noise(1000, 8)
    whole = np.asarray(image.resize((2000, 16), Image.Resampling.BICUBIC), int)
    assert np.abs(center_crop(image, 16) - whole[:, 992:1008]).max() <= 1
