"""Keeps the fractal categories that a pretrained network finds easiest and hardest.

    python main.py ofdb_prune runs/ofdb-21k --workdir=runs/chosen

Categories are scored by EL2N. The workdir then serves as data.root for ofdb_pretrain. See docs/ofdb.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import precision_setting, settings
from imaginefsl_jax.setting import COUNT, SHARE, Setting


def get_config() -> ConfigDict:
    return settings(
        job="ofdb_prune",
        model=Setting("", "The workdir of an ofdb_pretrain run.", place=1),
        data={"root": Setting("", "The categories' parameters, if they are no longer in the model's workdir.")},
        categories=Setting(1000, "The number of categories to keep.", COUNT),
        easy=Setting(0.5, "The share of easy categories among those that are kept.", SHARE),
        precision=precision_setting(),
    )
