"""CLIP-Adapter: learns a small bottleneck on CLIP's picture embedding.

    python main.py baselines/clip_adapter PHOTOS --config.data.shots=16

`pretrained` is a run of this same config on a base set, as in Table S-8. See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import few_shot_settings, training_settings
from imaginefsl_jax.setting import SHARE, Setting


def get_config() -> ConfigDict:
    grid = {"learning_rate": (1e-4, 1e-3, 1e-2), "ratio": (0.2, 0.6)}
    ratio = Setting(0.2, "The bottleneck's share of the embedding.", SHARE)
    return few_shot_settings(
        "clip_adapter", ratio=ratio, **training_settings(learning_rate=1e-3, epochs=50, search=grid)
    )
