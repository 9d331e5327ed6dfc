"""The linear probe of the CLIP paper: logistic regression on image embeddings, with no use of the class names."""

from typing import Any

import numpy as np

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.methods.baselines.closed_form import Embedded, LinearForm
from imaginefsl_jax.weights import Arrays

_NEVER = -1e4  # the logit of a class without pictures


class LinearProbe(LinearForm):
    kind = "linear_probe"
    grid = {"inverse_penalty": (1.0, 10.0, 100.0, 1e3, 1e4)}

    @classmethod
    def usual(cls, shots: float) -> dict[str, float]:
        return {"inverse_penalty": 100.0}

    @classmethod
    def solve(cls, examples: Embedded, **values: Any) -> Arrays:
        from sklearn.linear_model import LogisticRegression

        if np.ptp(examples.labels) == 0:
            raise UserError("A linear probe needs pictures of at least two classes. Check data.root.")
        fitted = LogisticRegression(C=values["inverse_penalty"], max_iter=1000)
        fitted.fit(examples.features, examples.labels, sample_weight=examples.weights)
        kernel, bias = np.zeros(examples.text.shape), np.full(len(examples.text), _NEVER)
        bias[fitted.classes_] = 0
        # With two classes there is one row, which scores the second against the first.
        rows = fitted.classes_[-len(fitted.coef_) :]
        kernel[rows], bias[rows] = fitted.coef_, fitted.intercept_
        return {"kernel": kernel.T, "bias": bias}
