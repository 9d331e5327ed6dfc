"""Pre-trains a network on one picture per fractal category. The defaults are the paper's ViT-T on 2D-OFDB-1k.

    python main.py --config=configs/ofdb_pretrain.py --workdir=runs/ofdb
    python main.py --config=configs/ofdb_pretrain.py --config.data.dimensions=3 --config.data.dots=texture

See docs/ofdb.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import automatic, loop_settings, settings


def get_config() -> ConfigDict:
    return settings(
        job="ofdb_pretrain",
        data={
            # An ofdb_generate or ofdb_prune workdir, the authors' CSV files, or labelled pictures. Empty: generate.
            "root": "",
            "categories": automatic(int),  # 1000, or all in data.root
            "dimensions": automatic(int),  # 2, or those of data.root
            "dots": "",  # "pattern" or "texture"
            # The controls, for labelled pictures: so many of each class, in "colour", "grey", "otsu" or "canny".
            "shots": automatic(int),
            "control": "colour",
            "device_gigabytes": 4.0,  # Pictures that need more are read and cropped by the host.
        },
        pretrained="",
        network={
            "name": automatic(str),  # vit_tiny, vit_base, gmlp_tiny or resnet50; by default `pretrained`'s or the first
            "image_size": automatic(int),
            "patch": automatic(int),
            "width": automatic(int),
            "depth": automatic(int),
            "heads": automatic(int),
        },
        steps=240_000,
        batch_size=automatic(int),  # 256
        optimizer="adamw",
        learning_rate=1e-3,  # for a batch of 512
        weight_decay=0.05,
        warmup=15_238 / 240_000,  # the share of the steps
        drop_path=0.1,
        label_smoothing=0.1,
        augment={
            "smallest_crop": 0.08,
            "horizontal_flip": 0.5,
            "vertical_flip": 0.5,
            "magnitude": 9.0,  # of RandAugment
            "magnitude_deviation": 0.5,
            "erasing": 0.25,
            "mixup": 0.8,
            "cutmix": 1.0,
        },
        **loop_settings(checkpoint_every=5000, log_every=50),
    )
