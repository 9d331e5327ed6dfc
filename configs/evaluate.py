"""Scores a saved model on a labelled set, matching classes by name, and writes a report.

    python main.py evaluate runs/birds labelled/

It uses the set's test split, or else its validation split, or else all of it.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import (
    cache_setting,
    label_column_setting,
    model_setting,
    moved_clip_setting,
    moved_towers_setting,
    precision_setting,
    settings,
    templates_setting,
)
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    return settings(
        "evaluate",
        model=model_setting(),
        data={
            "root": Setting("", "The labelled pictures to score it on.", place=2),
            "label_column": label_column_setting(),
            "templates": templates_setting(),
        },
        clip=moved_clip_setting(),
        towers=moved_towers_setting(),
        precision=precision_setting(),
        cache=cache_setting(),
    )
