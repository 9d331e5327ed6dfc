"""Draws the paper's figures: attention maps (S-3), feature histograms (S-4) and accuracy against shots (S-2).

    python main.py --config=configs/figures.py --config.models=RUN_A,RUN_B --config.images=photos/
    python main.py --config=configs/figures.py --config.tables=TABLE_A,TABLE_B

`models` are runs that have an adapter, and `tables` are runs of the table job. docs/papers.md describes the figures.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings


def get_config() -> ConfigDict:
    return settings(
        "figures",
        models=(),
        images="",  # a file, a folder or a glob
        pictures=6,  # at most so many of them, evenly spaced
        components=10,  # features in the histograms, drawn by the seed
        bandwidth=1.0,  # of the density curves, as a multiple of Scott's rule
        tables=(),
        format="png",  # png, pdf or svg
        clip="",
        precision="auto",
    )
