"""What a model said about a labelled set."""

import dataclasses

import numpy as np

from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.near_copies import Looks

_CONFIDENCE_BINS = 10


def class_weights(labels: np.ndarray) -> np.ndarray:
    """A weight for each picture, under which every class counts the same. They add up to 1."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


@dataclasses.dataclass(frozen=True)
class Scores:
    """For each image: the predicted class, its probability, and the zero-shot class if the model reads names."""

    images: ImageSet
    predicted: np.ndarray
    probability: np.ndarray
    zero_shot: np.ndarray | None = None
    looks: Looks | None = None

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.images.labels

    @property
    def accuracy(self) -> float:
        return float(100 * self.correct.mean())

    @property
    def mean_class_accuracy(self) -> float:
        return round(float(100 * class_weights(self.images.labels) @ self.correct), 9)

    @property
    def zero_shot_accuracy(self) -> float | None:
        return None if self.zero_shot is None else float(100 * np.mean(self.zero_shot == self.images.labels))

    def calibration_error(self) -> float:
        """The mean gap, in points, between confidence and accuracy, over ten bins of confidence."""
        bins = np.minimum((self.probability * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
        return float(100 * np.abs(np.bincount(bins, self.probability - self.correct)).sum() / len(bins))

    def per_class(self, predicted: np.ndarray) -> np.ndarray:
        """Percent right in each class; NaN for a class without images."""
        labels, counts = self.images.labels, self.images.counts()
        return 100 * np.bincount(labels, predicted == labels, len(counts)) / np.where(counts, counts, np.nan)

    def summary(self) -> dict[str, float | int | None]:
        return {
            "accuracy": self.accuracy,
            "mean_class_accuracy": self.mean_class_accuracy,
            "zero_shot_accuracy": self.zero_shot_accuracy,
            "num_test": len(self.images),
            "calibration_error": self.calibration_error(),
        }
