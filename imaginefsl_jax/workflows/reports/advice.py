"""What to do next, in plain sentences."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from imaginefsl_jax.errors import abridged
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.image_set import ImageSet

_FEW_PICTURES = 4  # in a class
_WEAK = 80  # percent right
_WIDE_INTERVAL = 15  # points
_OFTEN, _OFTEN_SHARE = 3, 0.15  # mistakes between two classes, and their share of those classes' pictures
_PAIRS = 3


def confusions(scores: Scores) -> list[tuple[tuple[int, int], int]]:
    """Each pair of a true class and the one that it was taken for, with its count, the commonest first."""
    wrong = ~scores.correct
    pairs = zip(scores.images.labels[wrong].tolist(), scores.predicted[wrong].tolist(), strict=True)
    return collections.Counter(pairs).most_common()


def advise(
    results: Mapping[str, Any], judged: Scores | None, shots: ImageSet | None, *, tested: bool, suspects: bool
) -> list[str]:
    advice = ["First see to the warning at the top of this page."] if results.get("warning") else []
    if suspects:
        advice.append("Look at the suspect labels. Correct those that are wrong, and fit again.")
    if judged:
        advice += _on_mistakes(judged)
    if shots and (few := _lowest(shots, shots.counts(), _FEW_PICTURES)):
        advice.append(f"These classes have fewer than {_FEW_PICTURES} training pictures: {few}. Add some.")
    low, high = results.get("leave_one_out_interval") or (0, 0)
    if not tested and high - low > _WIDE_INTERVAL:
        advice.append(f"The estimate's interval is {high - low:.0f} points wide. More pictures would narrow it.")
    if not tested:
        advice.append(
            "Before you rely on the model, measure it on pictures that were taken apart from the training ones, as "
            "on another day or with another camera. Put them in a test/ folder beside train/."
        )
    return advice or ["Nothing here needs attention. Use predict to label new pictures."]


def _on_mistakes(scores: Scores) -> list[str]:
    advice, classes, counts = [], scores.images.classes, scores.images.counts()
    if weak := _lowest(scores.images, scores.per_class(scores.predicted), _WEAK):
        advice.append(
            f"These classes are right less than {_WEAK}% of the time, the weakest first: {weak}. They need more "
            "training pictures. The suggest job chooses which ones to label."
        )
    both_ways: collections.Counter[tuple[int, int]] = collections.Counter()
    for pair, count in confusions(scores):
        both_ways[min(pair), max(pair)] += count
    often = [
        f"{classes[first]} and {classes[second]} ({count} times)"
        for (first, second), count in both_ways.most_common()
        if count >= max(_OFTEN, _OFTEN_SHARE * (counts[first] + counts[second]))
    ]
    if often:
        advice.append(
            f"These classes are often confused: {abridged(often, _PAIRS)}. Add pictures that show how they differ, or "
            "merge them if that does not matter."
        )
    return advice


def _lowest(images: ImageSet, values: np.ndarray, limit: float) -> str:
    """The classes whose value is below the limit, the lowest first."""
    return abridged([images.classes[label] for label in np.argsort(values, kind="stable") if values[label] < limit])
