"""Scores the categories of an ofdb_pretrain run by EL2N, and keeps the easiest and the hardest.

    python main.py --config=configs/ofdb_prune.py --config.model=runs/ofdb-21k --workdir=runs/chosen

The workdir is a `data.root` for ofdb_pretrain. See docs/ofdb.md.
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
