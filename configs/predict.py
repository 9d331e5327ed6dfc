"""Labels pictures with a saved model, or from class names alone, into predictions.csv.

    python main.py --config=configs/predict.py RUN new/ [--config.sort]
    python main.py --config=configs/predict.py new/ --config.classes=owl,robin

Each picture gets a row with its two likeliest classes, and whether it seems to be none of the classes.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import UNKNOWN_SHARE, cache_setting, precision_setting, settings, templates_setting
from imaginefsl_jax.setting import DROP_RATE, Setting


def get_config() -> ConfigDict:
    return settings(
        "predict",
        model=Setting("", "The workdir of a run, or its model/ folder.", place=1, optional=True),
        images=Setting("", "The pictures to label: a file, a folder or a glob in quotes.", place=2),
        classes=Setting((), "Class names to use in place of a model: a list, or a text file with one on each line."),
        templates=templates_setting(),
        sort=Setting(False, "Also copies each picture into sorted/LABEL/ in the workdir, or into sorted/_unknown/."),
        unknown_share=Setting(UNKNOWN_SHARE, "The share of the classes' own pictures taken for unknown.", DROP_RATE),
        clip=Setting("", "The picture-and-text model that reads classes, or where a model's is, if it has moved."),
        towers=Setting((), "Where the model's picture-only towers are, if they have moved."),
        precision=precision_setting(),
        cache=cache_setting(),
    )
