"""Pretrains the adapter without labels by HoM-DINO, which is DINO on higher-order moments.

    python main.py homdino BASE_SET --workdir=runs/pre

BASE_SET has folders view1, view2, ... with pictures of the same captions, as synthesize writes them. In any other
folder, two crops of one picture serve as its views. The defaults are the paper's. See docs/pretraining.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import adapter_settings, base_set_settings, drop_path_setting, settings, teacher_settings
from imaginefsl_jax.setting import NOT_NEGATIVE, Setting


def get_config() -> ConfigDict:
    return settings(
        "homdino",
        adapter=adapter_settings(),
        final_learning_rate=Setting(5e-6, "The learning rate at the last step.", NOT_NEGATIVE),
        drop_path=drop_path_setting(0.1),
        **teacher_settings(momentum=0.996),
        **base_set_settings(
            epochs=100,
            batch_size="200 pairs, or the nearest number that the devices share",
            learning_rate="1e-4 x batch_size / 1024",
        ),
    )
