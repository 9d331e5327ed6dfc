"""Packs a data set into shrunken ArrayRecord shards. The workdir then serves as `data.root` or `data.synthetic`.

    python main.py --config=configs/pack.py --config.data.root=base_set/ --workdir=gs://bucket/base_set

See docs/data.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings


def get_config() -> ConfigDict:
    return settings(
        job="pack",
        data={"root": ""},
        # The shorter side, in pixels. HoM-DINO's smallest square crop (0.32 of the area) still has 224 of 400.
        side=400,
        quality=95,
        images_per_shard=2048,
    )
