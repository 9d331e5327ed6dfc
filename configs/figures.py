"""Draws the paper's figures: attention maps (S-3), feature histograms (S-4) and accuracy against shots (S-2).

    python main.py figures RUN_A,RUN_B photos/
    python main.py figures --config.tables=TABLE_A,TABLE_B

docs/papers.md describes the figures.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import moved_clip_setting, precision_setting, settings
from imaginefsl_jax.setting import POSITIVE, Range, Setting


def get_config() -> ConfigDict:
    panels = Range(least=1, most=32)
    return settings(
        "figures",
        models=Setting((), "The workdirs whose adapters are drawn.", place=1, optional=True),
        images=Setting("", "The pictures to show them on: a file, a folder or a glob.", place=2, optional=True),
        pictures=Setting(6, "The most pictures to show, evenly spaced.", panels),
        components=Setting(10, "The features in the histograms, chosen at random.", panels),
        bandwidth=Setting(1.0, "How much the histograms' curves are smoothed. 1 is Scott's rule.", POSITIVE),
        tables=Setting((), "The workdirs of the table job whose accuracy is drawn against shots."),
        format=Setting("png", "The type of the files.", ("png", "pdf", "svg")),
        clip=moved_clip_setting(),
        precision=precision_setting(),
    )
