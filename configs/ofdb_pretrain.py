"""Pre-trains a network on one picture per fractal category. The defaults are the paper's ViT-T on 2D-OFDB-1k.

    python main.py --config=configs/ofdb_pretrain.py --workdir=runs/ofdb
    python main.py --config=configs/ofdb_pretrain.py --config.data.dimensions=3 --config.data.dots=texture

See docs/ofdb.md.
"""

import math

from ml_collections import ConfigDict

from imaginefsl_jax.config import drop_path_setting, label_column_setting, loop_settings, settings, weight_decay_setting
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
            ),
            "label_column": label_column_setting(),
            "categories": Setting(int, "The number of fractals. Unset, 1000, or all in data.root.", COUNT),
            "dimensions": Setting(
                int, "Whether the fractals are 2D or 3D. Unset, 2, or as in data.root.", Range(least=2, most=3)
            ),
            "dots": Setting("", "Draws a fractal's dots anew at each step, by pattern or by texture."),
            "shots": Setting(int, "For labelled pictures, the number of each class to keep.", COUNT),
            "control": Setting("colour", "For labelled pictures, how they are shown: colour, grey, otsu or canny."),
            "device_gigabytes": Setting(
                4.0,
                "Pictures that need more memory than this are read and cropped by the host.",
                Range(least=0, most=math.inf),
            ),
        },
        pretrained=Setting("", "A network to start from: a workdir, its model/ folder or a timm .pth file."),
        network={
            "name": Setting(
                str, "vit_tiny, vit_base, gmlp_tiny or resnet50. Unset, the pretrained one, or else vit_tiny."
            ),
            "image_size": Setting(int, "The side of its pictures, in place of the network's own.", COUNT),
            "patch": Setting(int, "The side of its patches, in place of the network's own.", COUNT),
            "width": Setting(int, "Its width, in place of the network's own.", COUNT),
            "depth": Setting(int, "Its blocks, in place of the network's own.", COUNT),
            "heads": Setting(int, "Its attention heads, in place of the network's own.", COUNT),
        },
        steps=Setting(240_000, "The length of the run.", COUNT),
        batch_size=Setting(int, "The pictures in a step. Unset, 256.", COUNT),
        optimizer=Setting("adamw", "The optimizer.", ("adamw", "sgd")),
        learning_rate=Setting(1e-3, "The highest learning rate, for a batch of 512.", NOT_NEGATIVE),
        weight_decay=weight_decay_setting(0.05),
        warmup=Setting(15_238 / 240_000, "The share of the steps over which the learning rate rises.", SHARE),
        drop_path=drop_path_setting(0.1),
        label_smoothing=Setting(0.1, "The share of each label that is spread over all classes.", SHARE),
        augment={
            "smallest_crop": Setting(0.08, "The least share of a picture in a crop.", SHARE),
            "horizontal_flip": Setting(0.5, "The chance of a flip from left to right.", SHARE),
            "vertical_flip": Setting(0.5, "The chance of a flip from top to bottom.", SHARE),
            "magnitude": Setting(9.0, "The mean strength of RandAugment.", magnitude),
            "magnitude_deviation": Setting(0.5, "The standard deviation of that strength.", magnitude),
            "erasing": Setting(0.25, "The chance that a box is erased.", SHARE),
            "mixup": Setting(0.8, "The Beta parameter of Mixup; 0 turns it off.", NOT_NEGATIVE),
            "cutmix": Setting(1.0, "The Beta parameter of CutMix; 0 turns it off.", NOT_NEGATIVE),
        },
        **loop_settings(checkpoint_every=5000, log_every=50),
    )
