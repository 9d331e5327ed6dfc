"""The whole method in miniature: pretraining, then fine-tuning, on handwritten digits.

    python main.py quickstart

It downloads only CLIP ViT-B/32, takes a few minutes on two cores, and prints zero-shot beside few-shot accuracy.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import load_config
from imaginefsl_jax.setting import COUNT, Setting


def get_config() -> ConfigDict:
    config = load_config(
        "finetune_bank",
        {
            "clip": "timm/vit_base_patch32_clip_224.openai",
            "data.shots": 16,
            "data.templates": "a blurry photo of the handwritten number {}.",
            "steps": 100,
            "learning_rate": 3e-4,
            "bank.batches": 15,  # three crops of each shot
            # A mirrored or closely cropped digit is no longer that digit.
            "augment": False,
            "smallest_crop": 0.8,
        },
    )
    config.job = "quickstart"
    config.pretrain_steps = Setting(30, "The length of the pretraining.", COUNT)
    config.data.get_ref("root").place = 0  # It brings its own pictures.
    return config
