"""ImagineFSL: trains the adapter with its vision (V) and vision-language (VL) classifiers.

    python main.py finetune PHOTOS --config.data.shots=16 \\
        [--config.pretrained=HOMDINO_RUN] [--config.data.synthetic=GENERATED] [--config.search.enabled]

docs/few_shot.md explains the settings and has the measured accuracy. finetune_bank is a faster variant.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import adapter_settings, few_shot_settings, training_settings


def get_config() -> ConfigDict:
    grid = {"learning_rate": (1e-6, 1e-5, 1e-4, 1e-3), "epochs": tuple(range(10, 90, 10))}
    training = training_settings(learning_rate=3e-4, epochs=15, search=grid)
    return few_shot_settings("finetune", adapter=adapter_settings(), **training)
