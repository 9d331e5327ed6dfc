"""Scores the categories of an ofdb_pretrain run by EL2N, and keeps the easiest and the hardest.

    python main.py --config=configs/ofdb_prune.py --config.model=runs/ofdb-21k --workdir=runs/chosen

The workdir is a `data.root` for ofdb_pretrain. See docs/ofdb.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings


def get_config() -> ConfigDict:
    return settings(
        job="ofdb_prune",
        model="",
        data={"root": ""},  # The categories' parameters, if they are no longer in the model's workdir.
        categories=1000,
        easy=0.5,  # the share of easy categories among those kept
        precision="auto",
    )
