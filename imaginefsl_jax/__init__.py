"""Few-shot image classification on CLIP, SigLIP and DINOv2, and pretraining on fractals, in JAX.

`FewShotClassifier` learns classes from a few pictures and labels new ones, and `InstantClassifier` does so as a
scikit-learn estimator. `run` runs any job of the command line. All three raise `UserError` for a mistake that you can
put right. docs/python.md has examples.
"""

import importlib
from typing import TYPE_CHECKING, Any

from imaginefsl_jax.errors import UserError

if TYPE_CHECKING:
    from imaginefsl_jax.api.estimator import InstantClassifier
    from imaginefsl_jax.api.few_shot_classifier import FewShotClassifier
    from imaginefsl_jax.jobs import run

__version__ = "0.3.0"
__all__ = ["FewShotClassifier", "InstantClassifier", "UserError", "run"]

# Imported on first use, so that `--help` does not wait for JAX.
_LAZY = {"FewShotClassifier": "api.few_shot_classifier", "InstantClassifier": "api.estimator", "run": "jobs"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
