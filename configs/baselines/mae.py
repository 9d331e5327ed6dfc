"""MAE pretraining of the adapter, with a decoder of one block.

    python main.py --config=configs/baselines/mae.py --config.data.root=BASE_SET

Give the run to finetune as `pretrained`. docs/baselines.md has the recipe.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import pretraining_settings


def get_config() -> ConfigDict:
    # Unless they are set, batch_size is 2048 and learning_rate is 1.5e-4 x batch_size / 256.
    return pretraining_settings("mae", pooling="cls", epochs=800, warmup=0.05, weight_decay=0.05, mask_ratio=0.75)
