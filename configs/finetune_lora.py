"""ImagineFSL-LoRA: also trains low-rank updates of the attention in CLIP's picture tower.

    python main.py finetune_lora PHOTOS --config.data.shots=16 \\
        [--config.pretrained=HOMDINO_RUN] [--config.data.synthetic=GENERATED] [--config.search.enabled]

docs/few_shot.md explains the settings and has the measured accuracy.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import adapter_settings, few_shot_settings, lora_settings, training_settings
from imaginefsl_jax.setting import NOT_NEGATIVE, Setting

_RATES = (1e-6, 1e-5, 1e-4, 1e-3)


def get_config() -> ConfigDict:
    grid = {
        "exhaustive": False,
        "lora_rank": (16, 32, 64),
        "lora_alpha": (32.0, 64.0),
        "lora_learning_rate": _RATES,
        "learning_rate": _RATES,
    }
    return few_shot_settings(
        "finetune_lora",
        adapter=adapter_settings(),
        lora_learning_rate=Setting(3e-4, "The highest learning rate of the updates.", NOT_NEGATIVE),
        **lora_settings(),
        **training_settings(learning_rate=3e-4, epochs=10, search=grid),
    )
