"""Scores a saved model on a labelled set, matching classes by name, and writes a report.

    python main.py --config=configs/evaluate.py --config.model=RUN --config.data.root=LABELLED

It uses the set's test split, or else its validation split, or else all of it.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings


def get_config() -> ConfigDict:
    return settings("evaluate", model="", data={"root": "", "templates": ""}, clip="", precision="auto")
