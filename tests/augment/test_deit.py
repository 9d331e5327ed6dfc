import jax
import numpy as np
import pytest

from imaginefsl_jax.augment.deit import DeitRecipe, deit

KEYS = jax.random.split(jax.random.key(0), 400)
augment = jax.jit(deit, static_argnums=3)


def test_one_channel_gives_what_three_equal_channels_give(photo):
    grey = np.broadcast_to(np.asarray(photo.pil.convert("L"))[..., None], (64, 48, 48, 1))
    extents, recipe = np.full((64, 2), 48), DeitRecipe(size=24)
    one, three = (np.asarray(augment(KEYS[:64], images, extents, recipe)) for images in (grey, grey.repeat(3, -1)))
    assert one.shape == (64, 24, 24, 3)
    assert (np.abs(one - three) > 1).mean() < 0.002
    assert 5 < (one < 0).any((1, 2, 3)).sum() < 28, "a quarter are erased"


def test_crops_never_show_the_padding():
    images = np.zeros((400, 20, 20, 1), np.uint8)
    images[:, :9, :14] = 200
    results = augment(KEYS, images, np.tile([9, 14], (400, 1)), DeitRecipe(size=8, magnitude=0, erasing=0))
    assert (np.asarray(results) == 200).all()


def test_crops_from_the_host_are_only_flipped():
    images = np.zeros((400, 8, 8, 3), np.uint8)
    images[:, 0, 0] = 1
    recipe = DeitRecipe(size=8, vertical_flip=0.2, magnitude=0, erasing=0)
    corners = np.asarray(augment(KEYS, images, None, recipe))[:, ::7, ::7, 0].mean(0)
    assert corners == pytest.approx(np.array([[0.4, 0.4], [0.1, 0.1]]), abs=0.06)
