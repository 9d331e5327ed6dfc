"""CoOp: learns the words of the prompt that comes before each class's name.

    python main.py baselines/coop PHOTOS --config.data.shots=16

`pretrained` is a run of this same config on a base set, as in Table S-8. See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import few_shot_settings, training_settings
from imaginefsl_jax.setting import COUNT, Setting


def get_config() -> ConfigDict:
    grid = {"learning_rate": (5e-4, 2e-3, 8e-3)}
    context = Setting(16, "The learned words before each class's name.", COUNT)
    return few_shot_settings("coop", context=context, **training_settings(learning_rate=2e-3, epochs=50, search=grid))
