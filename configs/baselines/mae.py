"""Masked autoencoder (MAE) pretraining of the adapter, with a decoder of one block.

    python main.py baselines/mae BASE_SET

Give its workdir to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import pretraining_settings
from imaginefsl_jax.setting import Range, Setting


def get_config() -> ConfigDict:
    return pretraining_settings(
        "mae",
        pooling="cls",
        unset=("2048", "1.5e-4 x batch_size / 256"),
        epochs=800,
        mask_ratio=Setting(0.75, "The share of the patches that are hidden.", Range(above=0, below=1)),
    )
