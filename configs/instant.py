"""A few-shot classifier in closed form: one pass over the pictures, and no training.

    python main.py --config=configs/instant.py --config.data.root=PHOTOS [--config.data.shots=16]

docs/few_shot.md has the method and its measured accuracy.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import few_shot_settings


def get_config() -> ConfigDict:
    return few_shot_settings("instant")
