"""Draws a set of fractals (OFDB), with a folder for each category and a contact sheet.

    python main.py ofdb_generate --workdir=runs/ofdb-2d-1k
    python main.py ofdb_generate --config.dimensions=3 --config.categories=21000

See docs/fractals.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings
from imaginefsl_jax.setting import COUNT, Range, Setting


def get_config() -> ConfigDict:
    return settings(
        job="ofdb_generate",
        categories=Setting(1000, "The number of fractals. The paper uses 1000 and 21000.", COUNT),
        dimensions=Setting(2, "Whether the fractals are 2D or 3D.", Range(least=2, most=3)),
        parameters=Setting(
            "",
            "Stored fractals to draw, in place of new ones: a manifest.json, or the authors' CSV files.",
            place=1,
            optional=True,
        ),
    )
