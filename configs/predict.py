"""Labels pictures with a saved model, or from class names alone, into predictions.csv.

    python main.py predict runs/birds new/ [--config.sort]
    python main.py predict new/ --config.classes=owl,robin

Each picture gets a row with its two likeliest classes, and whether it seems to be none of the classes.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import (
    BEST_CLIP,
    cache_setting,
    model_setting,
    moved_towers_setting,
    precision_setting,
    settings,
    templates_setting,
    unknown_share_setting,
)
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    return settings(
        "predict",
        model=model_setting(optional=True),
        images=Setting("", "The pictures to label: a file, a folder or a glob in quotes.", place=2),
        classes=Setting((), "Class names to use in place of a model: a list, or a text file with one on each line."),
        templates=templates_setting(),
        sort=Setting(False, "Also copies each picture into sorted/LABEL/ in the workdir, or into sorted/_unknown/."),
        unknown_share=unknown_share_setting(),
        clip=Setting(
            "",
            f"The picture-and-text model that reads the names in classes. Unset, {BEST_CLIP}. With a model, "
            "where its frozen weights are, if they have moved.",
        ),
        towers=moved_towers_setting(),
        precision=precision_setting(),
        cache=cache_setting(),
    )
