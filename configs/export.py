"""Writes a model as PyTorch files, into the workdir.

    python main.py --config=configs/export.py --config.model=RUN --workdir=exported [--config.format=torch]

model is a workdir, its model/ folder, one checkpoint's folder, or one of the authors' files. The formats:

    torch         a whole classifier (instant, finetune, finetune_lora, zero-shot), and a module that needs no JAX
    official      the files that the authors' code reads (homdino, finetune, finetune_lora on OpenAI's CLIP)
    timm          an OFDB network
    transformers  CLIP with the update of finetune_lora merged in

Set clip and towers only if the model's frozen weights have moved. See docs/export.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import moved_clip_setting, settings
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    return settings(
        "export",
        model=Setting("", "The model to write.", place=1),
        format=Setting("torch", "One of the formats above."),
        clip=moved_clip_setting(),
        towers=Setting((), "Where the weights of the model's image-only towers are, in order, if they have moved."),
    )
