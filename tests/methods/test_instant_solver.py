import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from imaginefsl_jax.methods import instant_solver
from imaginefsl_jax.methods.instant_solver import Examples, gaps, solve

CLASSES, PARTS = 5, [(24, 0.6), (16, 0.4)]
NAMED = np.ones(CLASSES, bool)


def world(seed, image_signal, text_signal):
    """Draws examples whose moments and whose cosines each tell the class to some degree."""
    rng = np.random.default_rng(seed)
    means = image_signal * rng.normal(size=(CLASSES, 40))

    def draw(count):
        labels = np.repeat(np.arange(CLASSES), count)
        cosines = 0.25 + 0.01 * rng.normal(size=(len(labels), CLASSES)) + text_signal * np.eye(CLASSES)[labels]
        return Examples(np.float32(3 + means[labels] + rng.normal(size=(len(labels), 40))), np.float32(cosines), labels)

    return draw


def scores(arrays, examples):
    parts = np.split((examples.moments - arrays["centre"]) / arrays["spread"], [24], axis=1)
    scaled = np.concatenate([part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts], axis=1)
    prior = arrays["slopes"] * examples.cosines + arrays["penalty"] * gaps(examples.cosines, arrays["penalty"] > 0)
    return scaled @ arrays["moment_kernel"] + arrays["bias"] + prior


def accuracy(arrays, examples):
    return np.mean(scores(arrays, examples).argmax(1) == examples.labels)


def test_it_leans_on_whichever_of_names_and_images_is_informative():
    for image_signal, text_signal in ((0.0, 0.05), (1.0, 0.0)):
        draw = world(0, image_signal, text_signal)
        assert accuracy(solve(draw(2), None, NAMED, PARTS)[0], draw(100)) > 0.9


@given(st.integers(0, 100))
def test_names_that_mean_nothing_have_no_effect(seed):
    draw = world(seed, 0.5, 0.05)
    arrays, _ = solve(draw(2), None, ~NAMED, PARTS)
    test = draw(3)
    other = Examples(test.moments, test.cosines[:, ::-1], test.labels)
    np.testing.assert_array_equal(scores(arrays, test), scores(arrays, other))


def test_held_out_errors_equal_fitting_again():
    rng = np.random.default_rng(0)
    features, targets, labels = rng.normal(size=(9, 4)), rng.normal(size=(9, 3)), np.array([2, 0, 1, 0, 0, 2, 1, 0, 1])
    kernel, folds = features @ features.T, instant_solver._folds(labels)
    fit = instant_solver._Fit(kernel, np.full(9, 0.1), np.zeros((9, 3)), targets)
    errors = fit.held_out_errors(fit.solve(targets), folds)
    assert [labels[fold].tolist() for fold in folds] == [[0, 1, 2], [0, 1, 2], [0, 1], [0]]
    for fold in folds:
        rest = np.setdiff1d(np.arange(9), fold)
        weights = np.linalg.solve(kernel[np.ix_(rest, rest)] + 1 + 0.1 * np.eye(len(rest)), targets[rest])
        np.testing.assert_allclose(errors[fold], targets[fold] - (kernel[np.ix_(fold, rest)] + 1) @ weights, atol=1e-9)


def test_the_model_does_not_grow_with_the_shots_and_one_shot_has_no_estimate():
    draw = world(0, 1.0, 0.01)
    (few, without), (many, findings) = (solve(draw(count), None, NAMED, PARTS) for count in (1, 20))
    assert {name: array.shape for name, array in few.items()} == {name: array.shape for name, array in many.items()}
    assert "leave_one_out_accuracy" not in without and findings["leave_one_out_accuracy"] > 95


def test_misleading_generated_images_get_less_weight_than_faithful_ones():
    draw, stranger = world(0, 0.7, 0.0), world(1, 0.7, 0.0)
    faithful, misleading = (solve(draw(4), source(30), NAMED, PARTS)[1] for source in (draw, stranger))
    assert faithful["generated_image_weight"] > 10 * misleading["generated_image_weight"]


def test_identical_pictures_give_a_finite_model():
    same = Examples(np.ones((10, 40), np.float32), np.full((10, CLASSES), 0.2, np.float32), np.arange(10) % CLASSES)
    assert all(np.isfinite(array).all() for array in solve(same, None, NAMED, PARTS)[0].values())
