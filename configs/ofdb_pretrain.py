"""Pretrains a network on one picture of each fractal category.

    python main.py ofdb_pretrain --workdir=runs/ofdb
    python main.py ofdb_pretrain --config.data.dimensions=3 --config.data.dots=texture

The defaults are the paper's: ViT-T on 1,000 2D fractals, which needs an accelerator. See docs/ofdb.md.
"""

import math

from ml_collections import ConfigDict

from imaginefsl_jax.config import (
    drop_path_setting,
    label_column_setting,
    loop_settings,
    settings,
    warmup_setting,
    weight_decay_setting,
)
from imaginefsl_jax.setting import COUNT, NOT_NEGATIVE, SHARE, Range, Setting


def get_config() -> ConfigDict:
    magnitude = Range(least=0, most=10)
    return settings(
        job="ofdb_pretrain",
        data={
            "root": Setting(
                "",
                "A workdir of ofdb_generate or ofdb_prune, the authors' CSV files, or labelled pictures. "
                "Without it, new fractals are generated.",
                place=1,
                optional=True,
            ),
            "label_column": label_column_setting(),
            "categories": Setting(int, "The number of fractals. Unset, 1000, or all in data.root.", COUNT),
            "dimensions": Setting(
                int, "Whether the fractals are 2D or 3D. Unset, 2, or as in data.root.", Range(least=2, most=3)
            ),
            "dots": Setting("", "With pattern or texture, each dot is drawn as a fresh random patch at every step."),
            "shots": Setting(int, "For labelled pictures, the number of each class to keep.", COUNT),
            "control": Setting(
                "colour",
                "For labelled pictures, how they are shown: colour, grey, otsu (black and white) or canny (edges).",
            ),
            "device_gigabytes": Setting(
                4.0,
                "Pictures that need more memory than this are read and cropped by the host.",
                Range(least=0, most=math.inf),
            ),
        },
        pretrained=Setting("", "A network to start from: a workdir, its model/ folder or a timm .pth file."),
        network={
            "name": Setting(
                str, "One of vit_tiny, vit_base, gmlp_tiny and resnet50. Unset, the pretrained one, or else vit_tiny."
            ),
            "image_size": Setting(int, "The side of the network's pictures in pixels. Unset, its usual one.", COUNT),
            "patch": Setting(int, "The side of the network's patches in pixels. Unset, its usual one.", COUNT),
            "width": Setting(int, "The network's width. Unset, its usual one.", COUNT),
            "depth": Setting(int, "The network's blocks. Unset, its usual number.", COUNT),
            "heads": Setting(int, "The network's attention heads. Unset, its usual number.", COUNT),
        },
        steps=Setting(240_000, "The training steps.", COUNT),
        batch_size=Setting(int, "The pictures in a step. Unset, 256.", COUNT),
        optimizer=Setting("adamw", "The optimizer.", ("adamw", "sgd")),
        learning_rate=Setting(1e-3, "The highest learning rate, for a batch of 512.", NOT_NEGATIVE),
        weight_decay=weight_decay_setting(0.05),
        warmup=warmup_setting(15_238 / 240_000),
        drop_path=drop_path_setting(0.1),
        label_smoothing=Setting(0.1, "The share of each label that is spread over all classes.", SHARE),
        augment={
            "smallest_crop": Setting(0.08, "The least share of a picture in a crop.", SHARE),
            "horizontal_flip": Setting(0.5, "The chance of a flip from left to right.", SHARE),
            "vertical_flip": Setting(0.5, "The chance of a flip from top to bottom.", SHARE),
            "magnitude": Setting(9.0, "The mean strength of random distortions (RandAugment).", magnitude),
            "magnitude_deviation": Setting(0.5, "The standard deviation of augment.magnitude.", magnitude),
            "erasing": Setting(0.25, "The chance that a box is erased.", SHARE),
            "mixup": Setting(0.8, "How strongly two pictures are blended (Mixup's alpha); 0 is off.", NOT_NEGATIVE),
            "cutmix": Setting(
                1.0, "How evenly two pictures are patched together (CutMix's alpha); 0 is off.", NOT_NEGATIVE
            ),
        },
        **loop_settings(checkpoint_every=5000, log_every=50),
    )
