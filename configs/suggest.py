"""Chooses the pictures to label next, into suggestions.csv and a contact sheet.

    python main.py suggest dump/ [--config.count=30]
    python main.py suggest runs/birds dump/

Without a model it picks pictures that stand for the whole folder. With one, it picks those that the model is unsure of
and that are unlike its training pictures.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import cache_setting, model_setting, precision_setting, settings
from imaginefsl_jax.setting import COUNT, Setting


def get_config() -> ConfigDict:
    return settings(
        "suggest",
        model=model_setting(optional=True),
        images=Setting("", "The pictures to choose from: a folder or a glob in quotes.", place=2),
        count=Setting(20, "The number of pictures to choose.", COUNT),
        clip=Setting(
            "",
            "The picture-and-text model that compares the pictures, as for instant. With a model, "
            "where its frozen weights are, if they have moved.",
        ),
        towers=Setting(
            (),
            "Picture-only towers to use beside clip, as for instant. With a model, "
            "where its own are, if they have moved.",
        ),
        precision=precision_setting(),
        cache=cache_setting(),
    )
