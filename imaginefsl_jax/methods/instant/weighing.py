"""Weighs the opinions of several experts by how well, together, they predict pictures that they have not seen."""

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from imaginefsl_jax.evaluation.scores import class_weights

# Deviations of a weight's logarithm from its prior: its own, and one that all the weights share.
_OWN_SPREAD, _SHARED_SPREAD = 1.2, 1.0
# This many scores of each expert settle a dozen weights, so a larger set is sampled.
_MOST_SCORES = 2_000_000


def weigh(scores: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The likeliest positive weights for `scores` [experts, pictures, classes], with every class counting the same."""
    if not len(labels):
        return prior
    if scores[0].size > _MOST_SCORES:
        count, chances = _MOST_SCORES // scores.shape[2], class_weights(labels)
        sample = np.random.default_rng(0).choice(len(labels), count, replace=False, p=chances)
        scores, labels = scores[:, sample], labels[sample]
    importance = class_weights(labels)
    importance /= importance @ importance  # They now add up to the number of equal pictures that they are worth.
    precision = np.linalg.inv(_OWN_SPREAD**2 * np.eye(len(prior)) + _SHARED_SPREAD**2 * (len(prior) > 1))
    rows, flat = np.arange(len(labels)), scores.reshape(len(scores), -1).astype(np.float64)

    def cost(change: np.ndarray) -> tuple[float, np.ndarray]:
        weights = prior * np.exp(change)
        log_probabilities = log_softmax((weights @ flat).reshape(scores.shape[1:]), axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, labels] -= 1
        gradient = weights * (flat @ (importance[:, None] * errors).ravel()) + precision @ change
        return change @ precision @ change / 2 - importance @ log_probabilities[rows, labels], gradient

    bounds = [(-12, 6)] * len(prior)
    return prior * np.exp(scipy.optimize.minimize(cost, np.zeros(len(prior)), jac=True, bounds=bounds).x)
