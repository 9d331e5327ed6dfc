import numpy as np
import pytest

from imaginefsl_jax.synthesis.verdicts import BLACK, DUPLICATE, OTHER_CLASS, Rules, judge

CLASSES = np.eye(2, 3)
RULES = Rules(odds=4, min_agreement=50, duplicate_similarity=0.9)


def features(*leads):
    """Unit vectors whose logit for class 1 exceeds that for class 0 by the given amounts."""
    other = 0.3 + np.array(leads) / 100
    return np.stack([np.full(len(leads), 0.3), other, np.sqrt(0.91 - other**2)], axis=1)


def thumbnails(count):
    return np.random.default_rng(0).uniform(0, 255, (count, 256, 3))


def test_only_clear_cases_are_set_aside():
    verdicts = judge(features(-5, -5, -5, 1, 2), thumbnails(5), CLASSES, 0, RULES)
    assert verdicts.reasons == ["", "", "", "", OTHER_CLASS]
    assert verdicts.agreement == pytest.approx(60)
    assert verdicts.best.tolist() == [0, 0, 0, 1, 1]
    assert verdicts.probabilities[3] == pytest.approx(1 / (1 + np.e))


def test_black_pictures_are_set_aside_and_do_not_count_against_their_class():
    pixels = thumbnails(5) * np.array([0.03, 1, 0, 0, 0])[:, None, None]
    verdicts = judge(features(-5, 9, 9, 9, -5), pixels, CLASSES, 0, RULES)
    assert verdicts.reasons == ["", OTHER_CLASS, BLACK, BLACK, BLACK] and verdicts.agreement == 50


def test_a_class_that_clip_does_not_know_keeps_its_images():
    verdicts = judge(features(-5, 9, 9, 9), thumbnails(4), CLASSES, 0, RULES)
    assert verdicts.reasons == [""] * 4 and verdicts.agreement == 25


def test_classes_with_the_same_text_features_both_agree():
    verdicts = judge(features(0, 0), thumbnails(2), CLASSES[[0, 0]], 1, Rules(1, 50, 0.9))
    assert verdicts.agreement == 100 and verdicts.best.tolist() == [1, 1] and verdicts.reasons == ["", ""]


def test_a_duplicate_matches_in_both_features_and_pixels():
    vectors, pixels = features(*[-5] * 6), thumbnails(6)
    pixels[2] = pixels[0] + 3
    pixels[3], vectors[3] = pixels[0], CLASSES[0]
    pixels[4:] = 200
    assert judge(vectors, pixels, CLASSES, 0, RULES).reasons == ["", "", DUPLICATE, "", "", DUPLICATE]
