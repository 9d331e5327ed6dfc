"""A few-shot classifier in closed form: one pass over the pictures, and no training.

    python main.py --config=configs/instant.py PHOTOS [--config.data.shots=16]

docs/instant.md has the method and its measured accuracy.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import BEST_CLIP, BEST_TOWERS, few_shot_settings
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    config = few_shot_settings(
        "instant", clip=Setting("", "The picture-and-text model, which also reads the classes' names.")
    )
    config.towers = Setting(
        (),
        "Picture-only encoders, such as DINOv2, that are used beside clip. Setting only one of the two uses only "
        f"what it names, and setting neither uses {BEST_CLIP} with {BEST_TOWERS[0]}.",
    )
    config.data.unlabelled = Setting("", "Pictures without labels to learn from as well.")
    config.data.classes = Setting((), "More classes, which have a name and no picture.")
    return config
