"""Tip-Adapter (Zhang et al., 2022) without training: each example votes for its class by its likeness."""

from typing import Any

from imaginefsl_jax.methods.baselines.closed_form import CacheForm, Embedded
from imaginefsl_jax.weights import Arrays


class TipAdapter(CacheForm):
    kind = "tip_adapter"
    grid = {"alpha": (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0), "beta": (0.5, 1.0, 2.0, 3.5, 5.5, 8.0, 12.0)}

    @classmethod
    def usual(cls, shots: float) -> dict[str, float]:
        return {"alpha": 1.0, "beta": 5.5}

    @classmethod
    def solve(cls, examples: Embedded, **values: Any) -> Arrays:
        votes = values["alpha"] * examples.weights[:, None] * examples.one_hot
        return {"text": examples.text, "keys": examples.features, "values": votes, "beta": values["beta"]}
