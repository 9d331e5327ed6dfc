"""The training pictures, each as judged without itself and its copies: an estimate of accuracy, and suspect labels."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import softmax

from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.image_set import ImageSet

_DEVIATIONS = 1.645  # of a normal distribution, between which 90% of it lies


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """A picture's logits are NaN if it cannot be held out, as a class's only picture cannot."""

    images: ImageSet
    logits: np.ndarray
    groups: np.ndarray  # equal for copies of one picture
    zero_shot: np.ndarray | None = None  # the class that the names alone choose for each picture
    describes_model: bool = True  # False if the model then learned from more, so that its logits differ from these

    @property
    def measured(self) -> np.ndarray:
        return ~np.isnan(self.logits[:, 0])

    def scores(self) -> Scores:
        """Of the pictures that were held out."""
        probabilities = softmax(self.logits[self.measured], axis=1)
        zero_shot = None if self.zero_shot is None else self.zero_shot[self.measured]
        return Scores(self.images.select(self.measured), probabilities.argmax(1), probabilities.max(1), zero_shot)

    def most_suspect_first(self) -> np.ndarray:
        """Every row, by how far the likeliest other class is ahead of the label. Those not held out are last."""
        rows, others = np.arange(len(self.images)), self.logits.copy()
        others[rows, self.images.labels] = -np.inf
        return np.argsort(self.logits[rows, self.images.labels] - others.max(1), kind="stable")

    def summary(self) -> dict[str, Any]:
        """The mean accuracy over the classes that could be measured, and a 90% interval for that over all of them."""
        scores, classes = self.scores(), self.images.classes
        # Copies are one piece of evidence.
        evidence = np.unique(np.stack([self.groups[self.measured], scores.images.labels]), axis=1)[1]
        counts = np.bincount(evidence, minlength=len(classes))
        unmeasured = {"unmeasured_classes": [label for label, count in zip(classes, counts, strict=True) if not count]}
        if not counts.any():
            return unmeasured
        estimate, share = scores.mean_class_accuracy / 100, np.mean(counts > 0)
        low, high = _wilson(estimate, np.count_nonzero(counts) ** 2 / np.sum(1 / counts[counts > 0]))
        # An unmeasured class may do as badly as a guess, or as well as the others.
        low = share * low + (1 - share) * min(low, 1 / len(classes))
        interval = [float(100 * low), float(100 * high)]
        return {"leave_one_out_accuracy": scores.mean_class_accuracy, "leave_one_out_interval": interval} | unmeasured


def _wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's interval for a share of `count` trials, with the correction for their being whole numbers."""
    ends = []
    for side in (-1, 1):
        shifted = np.clip(share + side / (2 * count), 0, 1)
        reach = _DEVIATIONS * np.sqrt(shifted * (1 - shifted) / count + (_DEVIATIONS / (2 * count)) ** 2)
        ends.append((shifted + _DEVIATIONS**2 / (2 * count) + side * reach) / (1 + _DEVIATIONS**2 / count))
    return max(0.0, min(ends[0], share)), min(1.0, max(ends[1], share))
