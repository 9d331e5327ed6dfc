"""Tip-Adapter without training: CLIP's logits plus the votes of similar shots.

    python main.py baselines/tip_adapter PHOTOS --config.data.shots=16

See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import closed_form_settings


def get_config() -> ConfigDict:
    return closed_form_settings(
        "tip_adapter", alpha="The weight of the shots' votes.", beta="The sharpness of the votes."
    )
