"""Labels pictures with a saved model, into predictions.csv.

    python main.py --config=configs/predict.py RUN new/

Each picture gets a row with its likeliest class and that class's probability.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import cache_setting, moved_clip_setting, precision_setting, settings
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    return settings(
        "predict",
        model=Setting("", "The workdir of a run, or its model/ folder.", place=1, optional=True),
        images=Setting("", "The pictures to label: a file, a folder or a glob in quotes.", place=2),
        clip=moved_clip_setting(),
        precision=precision_setting(),
        cache=cache_setting(),
    )
