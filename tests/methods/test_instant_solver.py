"""The rules of `instant`, on a small part of the default towers' features of real pictures."""

import functools

import golden
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from imaginefsl_jax.evaluation.fusion import accuracy
from imaginefsl_jax.methods.instant import ridge, scaling
from imaginefsl_jax.methods.instant.solver import Encoded, solve

LEVELS = scaling.lay_out(([(12, 4, False)] * 5 + [(192, 1, True)]) * 2)
SEEDS = range(4)


@functools.cache
def stored(name):
    arrays = safetensors.numpy.load_file(golden.FIXTURES / "instant_features.safetensors")
    features, scales, names, labels = (arrays[f"{name}.{key}"] for key in ("features", "scales", "names", "labels"))
    return features * scales, np.float32(names), labels.astype(int)


def part(name, rows, named=True):
    features, names, labels = stored(name)
    return Encoded(features[rows], names[rows] * named, labels[rows])


def draw(name, counts, seed):
    """The rows of the shots, of which a smaller count picks the first, and of the rest."""
    labels, rng = stored(name)[2], np.random.default_rng(seed)
    by_class = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    shots = np.concatenate(
        [rows[:count] for rows, count in zip(by_class, np.resize(counts, len(by_class)), strict=True)]
    )
    return shots, np.setdiff1d(np.arange(len(labels)), shots)


def solved(name, shots, named=True, **more):
    return solve(part(name, shots, named), np.arange(len(shots)), LEVELS, **more)


def scored(name, shots, rest, named=True, **more):
    solution, test = solved(name, shots, named, **more), part(name, rest, named)
    scaling.scale_in_place(test.features, solution.centre, solution.spread, LEVELS)
    return accuracy(test.features @ solution.kernel + solution.bias + solution.name_weight * test.names, test.labels)


@pytest.mark.parametrize("name", ["eurosat", "pets"])
@pytest.mark.parametrize("count", [1, 4])
def test_it_keeps_up_with_the_names_and_with_a_regression_on_each_tower(name, count):
    features, names, labels = stored(name)
    embeddings, figures = [normalize(features[:, level.columns]) for level in LEVELS if level.is_embedding], []
    for shots, rest in (draw(name, count, seed) for seed in SEEDS):
        others = [LogisticRegression(C=100).fit(x[shots], labels[shots]).decision_function(x[rest]) for x in embeddings]
        ours = [scored(name, shots, rest, named) for named in (True, False)]
        figures.append(ours + [accuracy(logits, labels[rest]) for logits in (names[rest], *others)])
    named, nameless, names_alone, *regressions = np.mean(figures, axis=0)
    assert named > max(names_alone, *regressions) - 1.5 and nameless > max(regressions) - 3


@pytest.mark.parametrize("few", [1, 3])
def test_more_pictures_of_half_the_classes_help(few):
    gains = []
    for seed in SEEDS:
        shots, rest = draw("eurosat", [few, 16], seed)
        gains.append(scored("eurosat", shots, rest) - scored("eurosat", draw("eurosat", few, seed)[0], rest))
    assert np.mean(gains) > 1


def test_unlabelled_pictures_help_and_skewed_ones_do_no_harm():
    labels, gains = stored("eurosat")[2], []
    for shots, rest in (draw("eurosat", 2, seed) for seed in SEEDS):
        dump, test = rest[np.arange(len(rest)) % 4 > 0], rest[::4]
        without = scored("eurosat", shots, test)
        dumps = (dump, dump[labels[dump] < 2])
        gains.append([scored("eurosat", shots, test, dump=part("eurosat", rows)) - without for rows in dumps])
    fair, skewed = np.mean(gains, axis=0)
    assert fair > 2 and skewed > -1


def test_misleading_generated_pictures_get_less_weight_than_faithful_ones():
    shots, rest = draw("eurosat", 4, 0)
    faithful, misleading = part("eurosat", rest), part("eurosat", rest)
    misleading.labels[:] = (misleading.labels + 1) % 10
    good, bad = (solved("eurosat", shots, generated=more).measurements for more in (faithful, misleading))
    assert good["generated_image_weight"] > 4 * bad["generated_image_weight"]


@given(st.integers(0, 100))
def test_held_out_predictions_equal_fitting_again_without_the_fold(seed):
    rng = np.random.default_rng(seed)
    labels, features = rng.permutation(np.arange(12) % 3), np.float32(rng.normal(size=(12, rng.choice([4, 20]))) / 3)
    shots = ridge.Shots(labels, np.arange(12))
    held_out = ridge.regress(features, shots, shots.one_hot, shots.folds()).held_out
    for fold in shots.folds():
        assert sorted(labels[fold]) == [0, 1, 2]
        rest = np.setdiff1d(np.arange(12), fold)
        again = ridge.regress(features[rest], ridge.Shots(labels[rest], rest), shots.one_hot[rest], []).coefficients
        np.testing.assert_allclose(held_out[fold], (features[fold] @ features[rest].T + 1) @ again, atol=2e-3)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 8)), max_size=20))
def test_copies_leave_together_and_every_class_keeps_a_picture(pairs):
    labels, groups = np.array([(0, 0), (1, 1), (2, 2), *pairs]).T
    for fold in ridge.Shots(labels, groups).folds():
        rest = np.setdiff1d(np.arange(len(labels)), fold)
        assert not set(groups[fold]) & set(groups[rest]) and set(labels[rest]) == {0, 1, 2}


def test_identical_pictures_give_a_finite_model():
    same = Encoded(np.ones((10, LEVELS[-1].stop), np.float32), np.zeros((10, 5), np.float32), np.arange(10) % 5)
    solution = solve(same, np.zeros(10, int), LEVELS)
    assert np.isfinite(solution.kernel).all() and np.isfinite(solution.bias).all() and np.isnan(solution.held_out).all()
