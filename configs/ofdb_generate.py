"""Writes a fractal set (OFDB) to <workdir>/images/<category>/, with a manifest and a contact sheet.

    python main.py --config=configs/ofdb_generate.py --workdir=runs/ofdb-2d-1k
    python main.py --config=configs/ofdb_generate.py --config.dimensions=3 --config.categories=21000

See docs/fractals.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings


def get_config() -> ConfigDict:
    return settings(
        job="ofdb_generate",
        categories=1000,
        dimensions=2,
        # Draw stored systems instead of searching: a folder of the authors' CSV files, or a manifest.
        parameters="",
    )
