"""HoM-DINO with a shortcut: the mask token is not learned, which saves a fifth of the arithmetic.

    python main.py --config=configs/homdino_fixed_mask.py --config.data.root=BASE_SET

docs/speed.md has its measured speed and accuracy.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    config = load_config("homdino")
    config.fixed_mask_token = Setting(True, "Keeps the mask token at zero, so that no gradient crosses the tower.")
    return config
