"""DINOv2 pretraining of the adapter: HoM-DINO with CLS alone as the representation.

    python main.py --config=configs/baselines/dinov2.py --config.data.root=BASE_SET

Give the run to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("homdino")
    config.adapter.pooling = "cls"
    return config
