"""Draws the paper's figures: attention maps (S-3), feature histograms (S-4) and accuracy against shots (S-2).

    python main.py --config=configs/figures.py --config.models=RUN_A,RUN_B --config.images=photos/
    python main.py --config=configs/figures.py --config.tables=TABLE_A,TABLE_B

`models` are runs that have an adapter, and `tables` are runs of the table job. docs/papers.md describes the figures.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import moved_clip_setting, precision_setting, settings
from imaginefsl_jax.setting import POSITIVE, Range, Setting


def get_config() -> ConfigDict:
    panels = Range(least=1, most=32)
    return settings(
        "figures",
        models=Setting((), "The runs whose adapters are drawn.", place=1),
        images=Setting("", "The pictures to show them on: a file, a folder or a glob.", place=2),
        pictures=Setting(6, "The most pictures to show, evenly spaced.", panels),
        components=Setting(10, "The features in the histograms, drawn by the seed.", panels),
        bandwidth=Setting(1.0, "The width of the density curves, as a multiple of Scott's rule.", POSITIVE),
        tables=Setting((), "The runs of the table job whose accuracy is drawn against shots."),
        format=Setting("png", "The type of the files.", ("png", "pdf", "svg")),
        clip=moved_clip_setting(),
        precision=precision_setting(),
    )
