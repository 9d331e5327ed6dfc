"""Gaussian discriminant analysis on CLIP (Wang et al., 2024), added to the zero-shot logits."""

from typing import Any

import numpy as np

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.methods.baselines.closed_form import Embedded, LinearForm
from imaginefsl_jax.methods.classifier import CLIP_SCALE
from imaginefsl_jax.weights import Arrays


class Gda(LinearForm):
    kind = "gda"
    grid = {"alpha": (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)}

    @classmethod
    def usual(cls, shots: float) -> dict[str, float]:
        return {"alpha": 0.1}

    @classmethod
    def solve(cls, examples: Embedded, **values: Any) -> Arrays:
        x, labels = examples.features.astype(np.float64), examples.labels
        (count, width), shares = x.shape, examples.weights / examples.weights.mean()
        totals, sums = np.bincount(labels, shares, len(examples.text)), np.zeros(examples.text.shape)
        if not totals.all():
            raise UserError("gda needs a picture of every class. Add some, or remove the empty class folders.")
        np.add.at(sums, labels, shares[:, None] * x)
        means = sums / totals[:, None]
        centred = x - means[labels]
        scatter = (shares[:, None] * centred).T @ centred
        if np.trace(scatter) < 1e-9:
            raise UserError("gda needs pictures that differ within a class. Set crops=10, or raise data.shots.")
        # The ridge-type estimate of the precision by Kubokawa and Srivastava.
        kernel = width * np.linalg.solve(scatter + np.trace(scatter) / (count - 1) * np.eye(width), means.T)
        bias = -(means * kernel.T).sum(1) / 2
        return {"kernel": CLIP_SCALE * examples.text.T + values["alpha"] * kernel, "bias": values["alpha"] * bias}
