import jax
import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax.fractals import planar
from imaginefsl_jax.fractals.drawing import pictures


def outline(picture):
    """The lit area, cropped, since a single far point moves the frame, and averaged over the patches' noise."""
    rows, columns = np.nonzero(picture)
    (left, right), (top, bottom) = np.quantile(columns, [0.01, 0.99]), np.quantile(rows, [0.01, 0.99])
    small = Image.fromarray(picture).resize((32, 32), Image.Resampling.BOX, box=(left, top, right, bottom))
    return np.asarray(small, float).ravel()


@pytest.mark.parametrize("index", [23, 28])
def test_pictures_look_like_the_authors(golden, golden_folder, index):
    expected = np.asarray(Image.open(golden_folder / f"ifs2d_candidate{index}.png").convert("L"))
    picture = pictures(golden[0].select([index]))[0, 0]
    assert picture.shape == expected.shape
    assert set(np.unique(picture)) == {0, 127}
    assert picture.mean() == pytest.approx(expected.mean(), rel=0.1)
    np.testing.assert_allclose(Image.fromarray(picture).getbbox(), Image.fromarray(expected).getbbox(), atol=1)
    # It is as close to the authors' picture as another rendering of our own is.
    again = pictures(golden[0].select([index]), rendering=1)[0, 0]
    _, to_authors, to_own = np.corrcoef([outline(picture), outline(expected), outline(again)])[0]
    assert to_authors > max(0.9, to_own - 0.015)
    assert np.corrcoef(outline(picture[::-1]), outline(expected))[0, 1] < 0.8


def test_patches_equal_pasting_them_in_turn():
    key, rng = jax.random.key(0), np.random.default_rng(0)
    visited = (rng.permutation(144).reshape(12, 12) + planar.POINTS - 143) * (rng.random((12, 12)) < 0.3)
    patterns = np.asarray(jax.random.randint(key, (12, 12), 1, 512))
    expected = np.zeros((14, 14), np.uint8)
    for row, column in sorted(np.argwhere(visited), key=lambda position: visited[tuple(position)]):
        cells = patterns[row, column] >> np.arange(9)[::-1] & 1
        expected[row : row + 3, column : column + 3] = 127 * cells.reshape(3, 3)
    np.testing.assert_array_equal(jax.jit(planar.paste_patches)(visited.astype(np.int32), key), expected[1:-1, 1:-1])
