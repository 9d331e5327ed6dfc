"""`InstantClassifier`, for scikit-learn."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from imaginefsl_jax.api.few_shot_classifier import FewShotClassifier, Pictures
from imaginefsl_jax.inputs.held_items import labels_in


class InstantClassifier(ClassifierMixin, BaseEstimator):
    """The `instant` method as a scikit-learn estimator, whose `X` is pictures.

    Give paths where you can: files are encoded once, however many folds and parameters are tried.

    Args:
        clip: The model that reads both pictures and class names: a Hugging Face id, a folder or a weights file.
        towers: Models that read pictures alone. With neither `clip` nor `towers`, SigLIP 2 and DINOv2 are used.
        templates: The prompts: one such as "a photo of a {}.", a file of them, or "ensemble".
        names: A file that gives each label a name for the prompts.
        framing: "centre" for a picture's central square, and "whole" or "auto" for all of it.
        precision: "float32", "bfloat16" or "float16". "auto" suits the device.
        cache: Whether to keep the features of picture files in your cache folder.

    Attributes:
        classes_: The labels, sorted and of the type that `y` had.
        model_: The `FewShotClassifier`, which can be saved.
    """

    def __init__(
        self,
        clip: str = "",
        towers: Sequence[str] = (),
        templates: str = "",
        names: str = "",
        framing: str = "auto",
        precision: str = "auto",
        cache: bool = True,
    ) -> None:
        self.clip, self.towers, self.templates, self.names = clip, towers, templates, names
        self.framing, self.precision, self.cache = framing, precision, cache

    def fit(self, X: Pictures, y: Any, unlabelled: Pictures = None) -> Self:
        """Learns from the pictures `X`, their labels `y` and any `unlabelled` pictures, and returns the estimator."""
        self.model_ = FewShotClassifier.fit(X, labels=y, unlabelled=unlabelled, **self.get_params())
        self.classes_, first = np.unique(np.asarray(y), return_index=True)
        texts, positions = labels_in(y), {text: position for position, text in enumerate(self.model_.classes)}
        self._columns = [positions[texts[row]] for row in first]
        return self

    def predict_proba(self, X: Pictures) -> np.ndarray:
        """Returns probabilities, with a row for each picture of `X` and a column for each of `classes_`."""
        check_is_fitted(self)
        return self.model_.predict_proba(X)[:, self._columns]

    def predict(self, X: Pictures) -> np.ndarray:
        """Returns the likeliest of `classes_` for each picture of `X`."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
