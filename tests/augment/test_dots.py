import jax
import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from imaginefsl_jax.augment import dots


def paste(points, patches):
    """The definition: one patch for each dot, later ones covering earlier ones."""
    canvas = np.zeros(np.add(points.shape, 2), np.uint8)
    for (y, x), patch in zip(np.argwhere(points), patches, strict=True):
        canvas[y : y + 3, x : x + 3] = patch
    return canvas[1:-1, 1:-1]


@pytest.mark.parametrize("style", dots.STYLES)
def test_restyling_is_distributed_as_pasting_patches(style):
    rng = np.random.default_rng(0)
    points = rng.random((150, 141)) < 0.1
    shape = (points.sum(), 3, 3)
    pasted = paste(points, rng.integers(0, 2, shape) * 127 if style == "pattern" else rng.integers(0, 256, shape))
    restyle = jax.jit(lambda seed: dots.restyle(jax.random.key(seed), points[None].astype(np.uint8), style)[0])
    first, second = np.asarray(restyle(0)), np.asarray(restyle(1))
    reach = binary_dilation(points, np.ones((3, 3)))
    assert first.dtype == np.uint8 and not first[~reach].any()
    assert set(first.ravel()) == set(pasted.ravel())
    assert first[reach].mean() == pytest.approx(pasted[reach].mean(), rel=0.04)
    for other, both in [(second, reach), *((np.roll(first, 1, a), reach & np.roll(reach, 1, a)) for a in (0, 1))]:
        assert abs(np.corrcoef(first[both], other[both])[0, 1]) < 0.04
