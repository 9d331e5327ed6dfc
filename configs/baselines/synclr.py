"""SynCLR pretraining of the adapter: four pictures of each caption as positives, with masked patches.

    python main.py --config=configs/baselines/synclr.py --config.data.root=BASE_SET

Give the run to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import pretraining_settings


def get_config() -> ConfigDict:
    # Unless they are set, batch_size is 200 captions and learning_rate is 3e-4 x batch_size / 256.
    return pretraining_settings(
        "synclr",
        pooling="cls",
        epochs=15,
        warmup=1 / 30,
        weight_decay=0.1,
        teacher_momentum=0.994,
        drop_path=0.0,
        contrast={"hidden": 2048, "size": 256, "temperature": 0.1},
        heads={"hidden": 1024, "bottleneck": 256, "prototypes": 4096},
        mim_weight=1.0,
    )
