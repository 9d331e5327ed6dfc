import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals.categories import COLUMNS, Categories
from imaginefsl_jax.fractals.drawing import dot_images, pictures, point_clouds


@pytest.mark.parametrize(("dimensions", "shape"), [(2, (7, 1, 362, 362)), (3, (7, 12, 224, 224))])
def test_a_category_keeps_its_pictures_in_any_selection(found, dimensions, shape):
    whole = pictures(found[dimensions])
    assert (whole.shape, whole.dtype) == (shape, np.uint8)
    assert len({view.tobytes() for views in whole for view in views}) == shape[0] * shape[1]
    np.testing.assert_array_equal(pictures(found[dimensions].select([5, 0, 2])), whole[[5, 0, 2]])
    assert not np.array_equal(pictures(found[dimensions].select([0]), rendering=1), whole[:1])


def test_dots_are_the_centres_of_the_patches(found):
    dots, patched = dot_images(found[2]), pictures(found[2])[:, 0]
    assert set(np.unique(dots)) == {0, 127}
    reach = sliding_window_view(np.pad(dots, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)).any(axis=(-1, -2))
    assert not patched[~reach].any()
    assert np.mean(patched[reach] > 0) == pytest.approx(256 / 511, abs=0.005)


def test_clouds_are_centred_scaled_and_spread_on_every_axis(found):
    clouds = point_clouds(found[3])
    assert (clouds.shape, clouds.dtype) == ((7, 10_000, 3), np.float32)
    np.testing.assert_allclose(clouds.mean(axis=1), 0, atol=1e-4)
    assert clouds.var(axis=1).min() > 0.05
    assert np.ptp(clouds, axis=1).max() <= 2.0001


@pytest.mark.parametrize(("dimensions", "draw"), [(2, pictures), (2, dot_images), (3, pictures), (3, point_clouds)])
def test_a_diverging_system_is_named_instead_of_drawn_black(dimensions, draw):
    system = np.ones((1, COLUMNS[dimensions]))
    with pytest.raises(UserError, match="Category runaway cannot be drawn"):
        draw(Categories.from_systems(["runaway"], [system], seed=0))


def test_dots_and_clouds_need_their_own_dimension(found):
    with pytest.raises(UserError, match="these are 3D"):
        dot_images(found[3])
    with pytest.raises(UserError, match="these are 2D"):
        point_clouds(found[2])
