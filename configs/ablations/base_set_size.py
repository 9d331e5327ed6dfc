"""HoM-DINO on part of a real or generated base set (Table S-9a).

    python main.py ablations/base_set_size IMAGENET --config.data.shots=300

data.shots counts the pictures of each class or, in a set with view folders, its captions.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config
from imaginefsl_jax.setting import COUNT, Setting


def get_config() -> ConfigDict:
    config = load_config("homdino")
    config.data.shots = Setting(300, "The pictures, or the captions, of each class to keep.", COUNT)
    return config
