"""Chooses the pictures to label next, into suggestions.csv and a contact sheet.

    python main.py --config=configs/suggest.py [RUN] dump/ [--config.count=30]

Without a model it picks pictures that stand for the whole folder. With one, it picks those that the model is unsure of
and that are unlike its training pictures.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import cache_setting, precision_setting, settings
from imaginefsl_jax.setting import COUNT, Setting


def get_config() -> ConfigDict:
    return settings(
        "suggest",
        model=Setting("", "The workdir of a run, or its model/ folder, if you have one.", place=1, optional=True),
        images=Setting("", "The pictures to choose from: a folder or a glob in quotes.", place=2),
        count=Setting(20, "The number of pictures to choose.", COUNT),
        clip=Setting("", "As for instant. With a model, where its frozen weights are, if they have moved."),
        towers=Setting((), "As for instant. With a model, where its picture-only towers are, if they have moved."),
        precision=precision_setting(),
        cache=cache_setting(),
    )
