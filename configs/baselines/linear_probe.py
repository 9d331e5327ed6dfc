"""Logistic regression on CLIP's picture embeddings.

    python main.py baselines/linear_probe PHOTOS --config.data.shots=16

See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import closed_form_settings


def get_config() -> ConfigDict:
    return closed_form_settings("linear_probe", inverse_penalty="The inverse of the penalty on the weights.")
