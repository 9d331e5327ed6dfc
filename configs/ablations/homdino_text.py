"""HoM-DINO with a text adapter and a CLIP loss on the captions (Table S-7a).

    python main.py ablations/homdino_text BASE_SET

Give its workdir to ablations/finetune_text as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config, method_setting
from imaginefsl_jax.setting import NOT_NEGATIVE, Setting


def get_config() -> ConfigDict:
    config = load_config("homdino")
    config.method = method_setting("homdino_text")
    config.clip_weight = Setting(1.0, "The weight of the CLIP loss on the captions.", NOT_NEGATIVE)
    return config
