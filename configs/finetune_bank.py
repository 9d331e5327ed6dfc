"""ImagineFSL with a shortcut: the frozen tower's tokens are kept and used again, which is quicker.

    python main.py finetune_bank PHOTOS --config.data.shots=16

It takes all the settings of finetune. docs/speed.md has its measured speed and accuracy.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config
from imaginefsl_jax.setting import COUNT, Range, Setting


def get_config() -> ConfigDict:
    config = load_config("finetune")
    config.bank = {
        "batches": Setting(40, "The batches of augmented pictures whose tokens are kept at once, within 2 GB.", COUNT),
        "uses": Setting(8, "The times that each is trained on, or fewer if pictures would go unseen.", COUNT),
        "patch_share": Setting(0.5, "The share of a picture's patches that a step sees.", Range(least=0.1, most=1)),
    }
    return config
