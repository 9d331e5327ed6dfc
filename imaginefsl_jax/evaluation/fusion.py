"""Chooses how two branches of logits are fused, on logits that were computed once."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax, softmax

from imaginefsl_jax.evaluation.scores import class_weights

_WEIGHTS = np.linspace(0, 1, 51)
_LOG_FACTORS = np.linspace(-2, 2, 33)
# A few validation images may all be right, which alone would make the confidence infinite.
_LOG_FACTOR_SPREAD = 0.5


@dataclasses.dataclass(frozen=True)
class Fusion:
    weight: float
    confidence: float
    accuracy: float
    loss: float

    def rank(self) -> tuple[float, float]:
        """Smaller is better. Small validation sets tie often, and the loss decides then."""
        return -self.accuracy, self.loss


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    """In percent, as the mean over the classes."""
    # Rounded, so that equal accuracies tie whichever pictures they come from.
    return round(float(100 * class_weights(labels) @ (logits.argmax(-1) == labels)), 9)


def choose_fusion(fuse: Callable[[float], np.ndarray], labels: np.ndarray, even: tuple[float, float]) -> Fusion:
    """The most accurate weight, nearest to the even one among equals, and the confidence that calibrates it."""
    even_weight, even_confidence = even
    candidates = sorted([even_weight, *_WEIGHTS.tolist()], key=lambda weight: abs(weight - even_weight))
    weight = max(candidates, key=lambda weight: accuracy(fuse(weight), labels))
    logits = fuse(weight)
    confidence = even_confidence * fuse(even_weight).std(-1).mean() / max(logits.std(-1).mean(), 1e-12)
    confidence, loss = calibrate(logits, labels, confidence)
    return Fusion(weight, confidence, accuracy(logits, labels), loss)


def calibrate(scores: np.ndarray, labels: np.ndarray, usual: float) -> tuple[float, float]:
    """The factor, near the usual one, that best turns scores into logits, and the mean cross-entropy with it."""
    factors, rows = (usual * np.exp(_LOG_FACTORS)).astype(np.float32), np.arange(len(labels))
    importance = len(labels) * class_weights(labels)
    losses = np.array([-importance @ log_softmax(factor * scores, -1)[rows, labels] for factor in factors])
    best = np.argmin(losses + 0.5 * (_LOG_FACTORS / _LOG_FACTOR_SPREAD) ** 2)
    return float(factors[best]), float(losses[best] / len(labels))


def trust(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean probability of the true class, from 0 at chance to 1."""
    truth, classes = softmax(logits, axis=1)[np.arange(len(labels)), labels] @ class_weights(labels), logits.shape[1]
    return max(0.0, (float(truth) * classes - 1) / (classes - 1))
