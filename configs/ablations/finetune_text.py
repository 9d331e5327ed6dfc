"""ImagineFSL from an adapter that was pretrained with a text adapter (Table S-7a).

    python main.py ablations/finetune_text PHOTOS \\
        --config.data.shots=16 --config.pretrained=HOMDINO_TEXT_RUN

docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("finetune")
    config.method = "finetune_text"
    return config
