import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax.inputs import crops
from imaginefsl_jax.inputs.crops import random_box, random_crop


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.fixture(scope="module")
def transforms():
    return pytest.importorskip("torchvision.transforms")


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
    for whole in (False, True):
        crop = random_crop(image, 224, (0.08, 1), np.random.default_rng(0), whole)
        assert crop.shape == (224, 224, 3)
        assert (crop == (1, 2, 3)).all()


def test_a_crop_may_have_more_pixels_than_pillow_allows(monkeypatch):
    image = noise(60, 50)
    expected = random_crop(image, 16, (0.5, 0.9), np.random.default_rng(0))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(random_crop(image, 16, (0.5, 0.9), np.random.default_rng(0)), expected)


def test_crops_of_the_whole_picture_reach_both_ends_of_a_wide_one():
    ramp = Image.fromarray(np.arange(256, dtype=np.uint8)[None].repeat(16, 0)).convert("RGB")
    whole, middle = (np.ptp(random_crop(ramp, 16, (0.9, 1), np.random.default_rng(0), w)) for w in (True, False))
    assert whole > 200 and middle < 30
