"""HoM-DINO with a shortcut: the mask token is not learned, which saves a fifth of the arithmetic.

    python main.py homdino_fixed_mask BASE_SET

docs/pretraining.md describes it, and docs/speed.md has its measured speed.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    config = load_config("homdino")
    config.fixed_mask_token = Setting(
        True, "Keeps the mask token at zero, so that no gradient has to pass through the tower."
    )
    return config
