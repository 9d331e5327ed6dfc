"""DINOv2 pretraining of the adapter: HoM-DINO with the class token (CLS) in place of the moments.

    python main.py baselines/dinov2 BASE_SET

Give its workdir to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("homdino")
    config.adapter.pooling = "cls"
    return config
