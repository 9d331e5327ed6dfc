"""Gaussian discriminant analysis on CLIP's image embeddings, added to its logits.

    python main.py --config=configs/baselines/gda.py --config.data.root=PHOTOS --config.data.shots=16

What is left unset is chosen on the validation pictures, if there are any. See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import closed_form_settings


def get_config() -> ConfigDict:
    return closed_form_settings("gda", alpha="The weight of the Gaussians' logits.")
