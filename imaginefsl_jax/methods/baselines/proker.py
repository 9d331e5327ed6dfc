"""ProKeR (Bendou et al., 2025): kernel ridge regression on what zero-shot CLIP gets wrong."""

from typing import Any

import numpy as np
import scipy.linalg

from imaginefsl_jax.methods.baselines.closed_form import CacheForm, Embedded
from imaginefsl_jax.methods.classifier import CLIP_SCALE
from imaginefsl_jax.weights import Arrays


class Proker(CacheForm):
    kind = "proker"
    grid = {"beta": (0.75, 1.5, 3.0, 6.0), "ridge": (0.025, 0.05, 0.1, 0.2, 0.4)}

    @classmethod
    def usual(cls, shots: float) -> dict[str, float]:
        """The published values for 1, 4 and 16 shots, whichever is nearest."""
        beta, ridge = (3.0, 0.05) if shots < 2 else (1.5, 0.05) if shots < 8 else (1.7, 0.1)
        return {"beta": beta, "ridge": ridge}

    @classmethod
    def solve(cls, examples: Embedded, **values: Any) -> Arrays:
        x, beta = examples.features, values["beta"]
        system = np.exp(-beta * (1 - np.float64(x) @ x.T)) / values["ridge"]
        system[np.diag_indices(len(x))] += 1 / examples.weights
        solution = scipy.linalg.solve(system, examples.one_hot - x @ examples.text.T, overwrite_a=True, assume_a="pos")
        return {"text": examples.text, "keys": x, "values": CLIP_SCALE * solution, "beta": beta}
