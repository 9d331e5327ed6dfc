"""ProKeR: kernel ridge regression on what zero-shot CLIP gets wrong.

    python main.py baselines/proker PHOTOS --config.data.shots=16

See docs/baselines.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import closed_form_settings


def get_config() -> ConfigDict:
    return closed_form_settings("proker", beta="The sharpness of the kernel.", ridge="The penalty of the regression.")
