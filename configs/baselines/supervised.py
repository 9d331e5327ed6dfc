"""Supervised pretraining of the adapter on the base set's classes.

    python main.py baselines/supervised BASE_SET

Give its workdir to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import drop_path_setting, pretraining_settings


def get_config() -> ConfigDict:
    unset = ("200", "1e-4 x batch_size / 200")
    return pretraining_settings("supervised", pooling="hom", unset=unset, drop_path=drop_path_setting(0.1))
