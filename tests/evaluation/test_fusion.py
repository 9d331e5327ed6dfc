import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from imaginefsl_jax.evaluation.fusion import accuracy, calibrate, choose_fusion


@given(st.integers(0, 1000))
def test_the_chosen_fusion_is_no_worse_than_either_branch(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=30)
    first, second = rng.normal(size=(2, 30, 4)) + rng.uniform(0, 2, (2, 1, 1)) * np.eye(4)[labels]
    fusion = choose_fusion(lambda weight: weight * first + (1 - weight) * second, labels, (0.37, 1.0))
    assert fusion.accuracy >= max(accuracy(first, labels), accuracy(second, labels))


def test_ties_keep_the_even_weight_and_a_finite_confidence():
    labels = np.arange(4)
    fusion = choose_fusion(lambda weight: np.eye(4), labels, (0.37, 5.0))
    assert fusion.weight == 0.37 and 5 <= fusion.confidence < 10


def test_calibration_finds_the_scale_that_made_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3000, 5))
    labels = np.array([rng.choice(5, p=row) for row in softmax(3 * scores, axis=1)])
    assert calibrate(scores, labels, usual=1.0)[0] == pytest.approx(3, rel=0.1)
