import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image


class Picture:
    """One picture in Pillow's form and in the [channels, height, width] form that the operations take."""

    def __init__(self, pil):
        self.pil = pil
        self.array = jnp.asarray(np.atleast_3d(pil).transpose(2, 0, 1))

    @staticmethod
    def errors(result, expected):
        return np.abs(np.asarray(result).transpose(1, 2, 0).astype(int) - np.atleast_3d(expected))


def _blotches(size):
    """Smooth blotches with grain, and a different range in each channel."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((size, size), Image.BICUBIC)
    values = np.asarray(coarse) * [0.8, 0.6, 0.5] + [20, 10, 90] + rng.integers(-9, 10, (size, size, 3))
    return Image.fromarray(values.astype(np.uint8))


@pytest.fixture
def truncating_pillow(monkeypatch):
    """Pillow's blend as the papers had it. Newer releases round where it dropped the fraction."""

    def blend(base, image, factor):
        base, image = np.float32(base), np.float32(image)
        return Image.fromarray(np.uint8((base + np.float32(factor) * (image - base)).clip(0, 255)))

    monkeypatch.setattr(Image, "blend", blend)


@pytest.fixture(scope="session")
def photo():
    return Picture(_blotches(48))


@pytest.fixture(scope="session", params=["RGB", "L"])
def picture(request):
    return Picture(_blotches(48).convert(request.param))
