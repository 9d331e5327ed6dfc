"""Supervised pretraining of the adapter on the base set's classes.

    python main.py --config=configs/baselines/supervised.py --config.data.root=BASE_SET

Give the run to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import pretraining_settings


def get_config() -> ConfigDict:
    # Unless they are set, batch_size is 200 and learning_rate is 1e-4 x batch_size / 200.
    return pretraining_settings("supervised", pooling="hom", epochs=100, warmup=0.05, weight_decay=0.05, drop_path=0.1)
