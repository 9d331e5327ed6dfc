import numpy as np

from imaginefsl_jax.fractals.base_set import fractal_base_set
from imaginefsl_jax.fractals.drawing import pictures
from imaginefsl_jax.inputs.loader import training_batches


def test_views_are_different_renderings_of_one_category(found):
    images = fractal_base_set(7, seed=0)
    assert (len(images), images.num_views, images.classes, set(images.names)) == (7, 4, found[2].names, {""})
    for view in (0, 3):
        expected = pictures(found[2].select([5]), view)[0, 0]
        np.testing.assert_array_equal(images.image(5, view), np.stack([expected] * 3, axis=-1))
    assert images.image(5, 0) != images.image(5, 3)

    def outlines(view):
        return np.array([np.ravel(images.image(index, view).reduce(16)) for index in range(7)])

    assert list(np.corrcoef(outlines(0), outlines(1))[:7, 7:].argmax(axis=1)) == list(range(7))


def test_the_fingerprint_follows_the_seed():
    first, again, other = (fractal_base_set(2, seed).fingerprint() for seed in (0, 0, 1))
    assert first == again != other


def test_the_loaders_threads_give_the_same_pairs_as_one():
    def first_batch(threads):
        options = {"batch_size": 16, "size": 32, "area": (1.0, 1.0), "seed": 0, "views": 2, "threads": threads}
        return next(training_batches(fractal_base_set(3, seed=0), **options))["image"]

    pairs = first_batch(3)
    np.testing.assert_array_equal(pairs, first_batch(1))
    assert all((first != second).any() for first, second in pairs)
