"""Shrinks a large set of pictures and packs it into a few files, which are quicker to read.

    python main.py pack base_set/ --workdir=gs://bucket/base_set

The files are ArrayRecord shards. The workdir then serves as data.root or data.synthetic. See docs/data.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import label_column_setting, settings
from imaginefsl_jax.setting import COUNT, Range, Setting


def get_config() -> ConfigDict:
    return settings(
        job="pack",
        data={
            "root": Setting("", "The pictures to pack, in any layout.", place=1),
            "label_column": label_column_setting(),
        },
        # HoM-DINO's smallest square crop (0.32 of the area) still has 224 pixels of 400.
        side=Setting(400, "The shorter side, in pixels, that larger pictures shrink to.", COUNT),
        quality=Setting(95, "The JPEG quality of shrunken pictures.", Range(least=1, most=100)),
        images_per_shard=Setting(2048, "The pictures in one file, counting all views of a caption as one.", COUNT),
    )
