"""DISEF's fine-tuning: low-rank updates (LoRA) of the queries and values of both of CLIP's towers.

    python main.py baselines/disef PHOTOS --config.data.shots=16

`pretrained` is a run of this same config on a base set, as in Table S-8. See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import few_shot_settings, lora_settings, training_settings


def get_config() -> ConfigDict:
    grid = {"exhaustive": False, "learning_rate": tuple(2.0**-power for power in range(15, 9, -1))}
    training = training_settings(learning_rate=2.0**-12, epochs=50, search=grid, weight_decay=1e-3)
    return few_shot_settings("disef", **lora_settings(), **training)
