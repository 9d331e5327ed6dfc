"""A few-shot classifier in closed form: one pass over the pictures, and no training.

    python main.py --config=configs/instant.py PHOTOS [--config.data.shots=16]

docs/few_shot.md has the method and its measured accuracy.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import few_shot_settings
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    config = few_shot_settings("instant")
    config.towers = Setting(
        (),
        "Picture-only encoders, such as DINOv2, that are used beside clip. Setting only one of the two uses only "
        "what it names, and setting neither uses the default pair.",
    )
    config.data.unlabelled = Setting("", "Pictures without labels to learn from as well.")
    return config
