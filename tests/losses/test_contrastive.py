import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from imaginefsl_jax.losses.contrastive import clip_loss, multi_positive

A, B = np.random.default_rng(0).normal(size=(2, 6, 5)).astype(np.float32)
COSINES = 1 - cdist(A, B, "cosine")


def test_the_multi_positive_loss_averages_over_a_captions_other_pictures():
    groups, terms = np.array([0, 0, 0, 1, 1, 1]), []
    for query, logits in enumerate(COSINES / 0.1):
        others = [key for key in range(6) if key != query]
        terms.append(np.mean([logsumexp(logits[others]) - logits[k] for k in others if groups[k] == groups[query]]))
    assert multi_positive(A, B, groups, 0.1) == pytest.approx(np.mean(terms), rel=1e-5)


def test_the_clip_loss_goes_both_ways():
    logits = 20 * COSINES
    terms = [logsumexp(side[row]) - side[row, row] for side in (logits, logits.T) for row in range(6)]
    assert clip_loss(A, B, 20.0) == pytest.approx(np.mean(terms), rel=1e-5)
