"""Learns from unlabelled pictures by self-training, as far as they look like a fair sample of the classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from imaginefsl_jax.methods.instant.ridge import RIDGE, invert_in_place
from imaginefsl_jax.methods.instant.scaling import Level

_ROUNDS = 15
_GUESS_RIDGE = 2 * RIDGE
# What a round keeps of the names' logits and of the shots' logits.
_KEPT_NAMES, _KEPT_SHOTS = 0.7, 0.4
# A class's scores are divided by this power of its share of the pictures, or else large classes swallow small ones.
_DAMPING = 0.85
# A walk from the shots, from each picture to one of its nearest, visits a stranger less than this share of the average.
_WALK_STEPS, _FEWEST_VISITS = 10, 0.1
# The unlabelled pictures count for nothing below the first of each pair, and in full from the second.
_EVENNESS, _COVERAGE = (0.76, 0.88), (0.25, 0.45)
# Likewise for the shots' own classifier, since guesses that are often wrong teach the wrong clusters: its held-out
# accuracy or, where no shot can be held out, its mean confidence.
_ACCURACY, _CONFIDENCE = (0.65, 0.78), (0.45, 0.57)
_BLOCK = 1024


@dataclasses.dataclass(frozen=True)
class LinearLogits:
    kernel: np.ndarray
    bias: np.ndarray
    name_weight: float


def self_train(
    start: LinearLogits,
    shots: np.ndarray,
    labels: np.ndarray,
    dump: np.ndarray,
    dump_names: np.ndarray,
    levels: Sequence[Level],
    level_weights: np.ndarray,
    held_out_accuracy: float | None,
) -> tuple[LinearLogits, dict[str, Any]]:
    """`shots` and `dump` are scaled features, and are overwritten. `start` was learned from the shots alone."""
    count, classes, strength = len(shots), len(start.bias), np.float32(level_weights.sum())
    embeddings = np.concatenate([np.arange(shots.shape[1])[level.columns] for level in levels if level.is_embedding])
    kept = np.flatnonzero(_reached(np.concatenate([shots[:, embeddings], dump[:, embeddings]]), count, classes))
    measurements = {"num_unlabelled_strangers": len(dump) - len(kept), "unlabelled_weight": 0.0}
    if len(kept) < max(classes, 4):
        return start, measurements
    from_shots, from_names = (dump @ start.kernel + start.bias)[kept], start.name_weight * dump_names[kept]
    logits = from_shots + from_names
    if held_out_accuracy is None:
        weight = _ramp(softmax(logits, axis=1).max(1).mean(), *_CONFIDENCE)
    else:
        weight = _ramp(held_out_accuracy / 100, *_ACCURACY)
    if not (weight := weight * _ramp(_evenness(logits), *_EVENNESS)):
        return start, measurements

    column_weights = np.empty(shots.shape[1], np.float32)
    for level, level_weight in zip(levels, level_weights, strict=True):
        column_weights[level.columns] = np.sqrt(level_weight / strength)
    shots *= column_weights
    dump = _rows_in_place(dump, kept)
    dump *= column_weights
    kernel = np.empty((count + len(dump),) * 2, np.float32)
    for rows, columns, left, right in (
        (slice(count), slice(count), shots, shots),
        (slice(count, None), slice(count, None), dump, dump),
        (slice(count), slice(count, None), shots, dump),
    ):
        np.matmul(left, right.T, out=kernel[rows, columns])
    kernel[count:, :count] = kernel[:count, count:].T
    if not (weight := weight * _ramp(_coverage(kernel, labels), *_COVERAGE)):
        return start, measurements

    kernel += 1
    inverse = invert_in_place(kernel, np.where(np.arange(len(kernel)) < count, RIDGE, _GUESS_RIDGE))
    one_hot = np.eye(classes, dtype=np.float32)[labels]
    for _ in range(_ROUNDS):
        targets = np.concatenate([one_hot, softmax(logits, axis=1)], dtype=np.float32)
        masses = targets.sum(0)
        factors = strength * (masses / masses.mean()) ** -_DAMPING
        coefficients = inverse @ targets
        without_itself = factors * (targets - coefficients / np.diag(inverse)[:, None])
        logits = _KEPT_NAMES * from_names + _KEPT_SHOTS * from_shots + without_itself[count:]
    coefficients *= factors
    learned = column_weights[:, None] * (shots.T @ coefficients[:count] + dump.T @ coefficients[count:])
    of_shots, of_names = (1 - weight * (1 - share) for share in (_KEPT_SHOTS, _KEPT_NAMES))
    taught = LinearLogits(
        of_shots * start.kernel + weight * learned,
        of_shots * start.bias + weight * coefficients.sum(0),
        of_names * start.name_weight,
    )
    return taught, measurements | {"unlabelled_weight": weight}


def _reached(embeddings: np.ndarray, shots: int, classes: int) -> np.ndarray:
    """Which unlabelled pictures a walk from the shots comes near. Strangers gather in places of their own."""
    total = len(embeddings)
    count = min(int(np.clip(total / classes / 6, 8, 64)), total - 1)
    neighbours = np.empty((total, count), int)
    for first in range(0, total, _BLOCK):
        likeness = embeddings[first : first + _BLOCK] @ embeddings.T
        np.fill_diagonal(likeness[:, first:], -np.inf)
        neighbours[first : first + _BLOCK] = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
    walkers: np.ndarray = (np.arange(total) < shots) / shots
    visits = np.zeros(total)
    for _ in range(_WALK_STEPS):
        walkers = np.bincount(neighbours.ravel(), np.repeat(walkers / count, count), total)
        visits += walkers * total / _WALK_STEPS
    return (visits + visits[neighbours].mean(1))[shots:] / 2 > _FEWEST_VISITS


def _evenness(logits: np.ndarray) -> float:
    """1 if the pictures seem to be of all classes equally, and 0 if of one."""
    shares = softmax(logits, axis=1).mean(0)
    return float((1 / (shares @ shares) - 1) / (len(shares) - 1))


def _coverage(kernel: np.ndarray, labels: np.ndarray) -> float:
    """The share of the shots that have neighbours among the unlabelled pictures as near as most of those have."""
    count, nearness = len(labels), np.empty(len(kernel))
    for first in range(0, len(kernel), _BLOCK):
        block = kernel[first : first + _BLOCK].copy()
        np.fill_diagonal(block[:, first:], -np.inf)
        nearness[first : first + _BLOCK] = np.partition(block[:, count:], -3, axis=1)[:, -3:].mean(1)
    covered = nearness[:count] >= np.quantile(nearness[count:], 0.1)
    return float(np.mean(np.bincount(labels, covered) / np.bincount(labels)))


def _ramp(value: float, low: float, high: float) -> float:
    return float(np.clip((value - low) / (high - low), 0, 1))


def _rows_in_place(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]` for rising rows, without a second copy."""
    for target, source in enumerate(rows):
        array[target] = array[source]
    return array[: len(rows)]
