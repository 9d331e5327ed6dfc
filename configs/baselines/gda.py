"""Gaussian discriminant analysis on CLIP's picture embeddings, added to its logits.

    python main.py baselines/gda PHOTOS --config.data.shots=16

See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import closed_form_settings


def get_config() -> ConfigDict:
    return closed_form_settings("gda", alpha="The weight of the Gaussians' logits beside CLIP's.")
