"""Logistic regression on CLIP's image embeddings.

    python main.py --config=configs/baselines/linear_probe.py --config.data.root=PHOTOS --config.data.shots=16

What is left unset is chosen on the validation pictures, if there are any. See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import closed_form_settings


def get_config() -> ConfigDict:
    return closed_form_settings("linear_probe", inverse_penalty="The inverse of the penalty on the weights.")
