"""The features of `instant`: how they are laid out, and how they are put on one scale."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from imaginefsl_jax.evaluation.scores import class_weights


@dataclasses.dataclass(frozen=True)
class Level:
    """One stretch of the feature vector: the moments of a block of a tower, or a tower's embedding."""

    start: int
    stop: int
    parts: int  # of equal size, each scaled to unit length
    is_embedding: bool

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)


def lay_out(sizes: Sequence[tuple[int, int, bool]]) -> tuple[Level, ...]:
    """Levels one after another, from the width, the number of parts and `is_embedding` of each."""
    ends = np.cumsum([0, *(width * parts for width, parts, _ in sizes)]).tolist()
    return tuple(Level(ends[n], ends[n + 1], parts, embedding) for n, (_, parts, embedding) in enumerate(sizes))


def centre_of(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return class_weights(labels).astype(np.float32) @ features


def spread_of(features: np.ndarray, levels: Sequence[Level]) -> np.ndarray:
    """Each value's deviation, shrunk towards that of its part, the more so with few pictures."""
    spread = np.empty(features.shape[1], np.float32)
    for level in levels:
        variance = features[:, level.columns].var(0).reshape(level.parts, -1)
        shrunk = variance + (0.05 + 5 / len(features)) * variance.mean(1, keepdims=True)
        spread[level.columns] = np.sqrt(shrunk + 1e-12).ravel()
    return spread


def scale_in_place(features: np.ndarray, centre: np.ndarray, spread: np.ndarray, levels: Sequence[Level]) -> None:
    """Standardises the values and gives each level unit length, shared equally by its parts."""
    features -= centre
    features /= spread
    for level in levels:
        for part in np.split(features[:, level.columns], level.parts, axis=1):
            part /= np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1e-12) * level.parts**0.5
