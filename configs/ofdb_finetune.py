"""Fine-tunes a pretrained network on labelled pictures, and tests it.

    python main.py ofdb_finetune runs/ofdb photos/
    python main.py ofdb_finetune runs/ofdb tfds:cifar100

See docs/ofdb.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import (
    drop_path_setting,
    label_column_setting,
    load_config,
    loop_settings,
    settings,
    shots_setting,
    steps_setting,
)
from imaginefsl_jax.setting import COUNT, NOT_NEGATIVE, SHARE, Setting


def get_config() -> ConfigDict:
    pretraining = load_config("ofdb_pretrain", {"augment.vertical_flip": 0.0})
    return settings(
        job="ofdb_finetune",
        data={
            "root": Setting("", "The labelled pictures: a folder, a table or tfds:NAME.", place=2),
            "label_column": label_column_setting(),
            "shots": shots_setting(COUNT),
            "device_gigabytes": pretraining.data.get_ref("device_gigabytes"),
        },
        pretrained=Setting(
            "",
            "A workdir, its model/ folder or a timm .pth file. Without one, training starts from random weights.",
            place=1,
            optional=True,
        ),
        network=pretraining.network,
        optimizer=Setting("sgd", "Picks one of the paper's two recipes; adamw is for ImageNet-1k.", ("sgd", "adamw")),
        batch_size=Setting(int, "The pictures in a step. Unset, 768 with sgd and 1024 with adamw.", COUNT),
        epochs=Setting(int, "The passes over the pictures. Unset, 1000 with sgd and 300 with adamw.", COUNT),
        learning_rate=Setting(
            float,
            "The highest learning rate, for a batch of 512. Unset, 1e-2 with sgd and 1e-3 with adamw.",
            NOT_NEGATIVE,
        ),
        weight_decay=Setting(
            float, "The strength of weight decay. Unset, 1e-4 with sgd and 0.05 with adamw.", NOT_NEGATIVE
        ),
        warmup=Setting(
            float, "The share of the steps that warm up. Unset, 10/1000 with sgd and 5/300 with adamw.", SHARE
        ),
        steps=steps_setting(),
        drop_path=drop_path_setting(0.1),
        label_smoothing=pretraining.get_ref("label_smoothing"),
        augment=pretraining.augment,
        **loop_settings(checkpoint_every=1000),
    )
