"""Fine-tunes a pre-trained network on labelled pictures, and tests it.

    python main.py --config=configs/ofdb_finetune.py --config.pretrained=runs/ofdb --config.data.root=tfds:cifar100

See docs/ofdb.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import automatic, load_config, loop_settings, settings


def get_config() -> ConfigDict:
    pretraining = load_config("ofdb_pretrain", {"augment.vertical_flip": 0.0})
    return settings(
        job="ofdb_finetune",
        data={"root": "", "shots": automatic(int), "device_gigabytes": pretraining.data.device_gigabytes},
        pretrained="",  # A workdir, its model/ folder or a timm .pth file. Empty: from scratch.
        network=pretraining.network,
        # The paper's recipe for this optimizer fills in the five settings below it: "adamw" is for ImageNet-1k.
        optimizer="sgd",
        batch_size=automatic(int),  # 768 with SGD, 1024 with AdamW
        epochs=automatic(int),  # 1000, 300
        learning_rate=automatic(float),  # 1e-2, 1e-3, for a batch of 512
        weight_decay=automatic(float),  # 1e-4, 0.05
        warmup=automatic(float),  # 10/1000, 5/300 of the steps
        steps=automatic(int),  # in place of epochs
        drop_path=0.1,
        label_smoothing=0.1,
        augment=pretraining.augment,
        **loop_settings(checkpoint_every=1000),
    )
