import jax
import numpy as np
import pytest

from imaginefsl_jax.augment import recipes

COUNT = 1000
KEYS = jax.random.split(jax.random.key(0), COUNT)


def marked_crops(*shape):
    """Bright and coloured on the left, black on the right: each step of a recipe leaves its own trace."""
    crops = np.zeros((*shape, 16, 16, 3), np.uint8)
    crops[..., :8, :] = (255, 240, 200)
    return crops


def is_grey(images):
    return (images.max(-1) == images.min(-1)).all((-2, -1))


def test_dino_views_take_each_step_at_its_rate():
    views = np.asarray(jax.jit(recipes.dino_views)(KEYS, marked_crops(COUNT, 2)))
    assert views.shape == (COUNT, 2, 16, 16, 3) and views.dtype == np.uint8
    row = views[:, :, 0].astype(int).sum(-1)
    flipped = row[:, 0, 0] < row[:, 0, -1]
    blurred = (row[..., 7] != row[..., 0]) | (row[..., 8] != row[..., -1])
    solarised = views.max((2, 3, 4)) < 128
    assert flipped.mean() == pytest.approx(0.5, abs=0.05)
    assert blurred[:, 0].mean() > 0.97 and blurred[:, 1].mean() == pytest.approx(0.1, abs=0.03)
    assert solarised[:, 0].mean() < 0.02 and solarised[:, 1].mean() == pytest.approx(0.2, abs=0.04)
    # A bright enough jitter also whitens the picture.
    assert 0.17 < is_grey(views).mean() < 0.35
    assert (views[:, 1] == marked_crops(COUNT)).all((1, 2, 3)).mean() == pytest.approx(
        0.5 * 0.2 * 0.8 * 0.9 * 0.8, abs=0.025
    )


def test_few_shot_varies_with_the_key_alone(photo):
    crops = np.broadcast_to(photo.pil, (200, 48, 48, 3))
    results = np.asarray(jax.jit(recipes.few_shot)(KEYS[np.arange(200) % 199], crops))
    assert results.shape == crops.shape and results.dtype == np.uint8
    np.testing.assert_array_equal(results[0], results[199])
    assert len({result.tobytes() for result in results}) > 190
    assert is_grey(results).mean() == pytest.approx(0.2, abs=0.08)
