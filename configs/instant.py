"""Turns labelled pictures into a classifier in one pass, with no training. Start here.

    python main.py instant photos/ --workdir=runs/birds
    python main.py instant photos/ --config.data.unlabelled=dump/

photos/ has a folder for each class, named in plain words. docs/instant.md has the method and its measured accuracy.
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
        "Picture-only towers, such as DINOv2, that are used beside clip. Setting only one of the two uses only "
        f"what it names, and setting neither uses {BEST_CLIP} with {BEST_TOWERS[0]}.",
    )
    config.data.unlabelled = Setting("", "Pictures without labels to learn from as well.")
    config.data.classes = Setting((), "The names of more classes, for which you have no picture.")
    return config
