"""SynCLR pretraining of the adapter: four pictures of each caption as positives, with masked patches.

    python main.py baselines/synclr BASE_SET

Give its workdir to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import drop_path_setting, pretraining_settings, teacher_settings
from imaginefsl_jax.setting import COUNT, POSITIVE, Setting


def get_config() -> ConfigDict:
    return pretraining_settings(
        "synclr",
        pooling="cls",
        unset=("200 captions", "3e-4 x batch_size / 256"),
        epochs=15,
        warmup=1 / 30,
        weight_decay=0.1,
        drop_path=drop_path_setting(0.0),
        contrast={
            "hidden": Setting(2048, "The width of the contrastive head's hidden layers.", COUNT),
            "size": Setting(256, "The width of the vectors that are compared.", COUNT),
            "temperature": Setting(0.1, "The temperature of the contrastive loss.", POSITIVE),
        },
        **teacher_settings(momentum=0.994),
    )
