"""Writes a model for onnxruntime, for PyTorch, or for a machine without a network.

    python main.py export runs/birds --workdir=exported --config.format=onnx
    python main.py export runs/birds --workdir=fast --config.format=onnx --config.speed=fast --config.images=photos/

The formats, which docs/export.md describes:

    torch         a whole classifier (instant, finetune, finetune_lora, zero-shot), and a module that needs no JAX
    onnx          the same as one graph, from pixels to probabilities
    standalone    a model folder that holds its towers, for load and predict
    official      the files that the authors' code reads (homdino, finetune, finetune_lora on OpenAI's CLIP)
    timm          a network from fractal pretraining
    transformers  CLIP with the update of finetune_lora merged in
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import moved_clip_setting, moved_towers_setting, settings, unknown_share_setting
from imaginefsl_jax.setting import Setting


def get_config() -> ConfigDict:
    return settings(
        "export",
        model=Setting("", "A workdir, its model/ folder, a checkpoint's folder or one of the authors' files.", place=1),
        format=Setting("torch", "One of the formats above."),
        speed=Setting(
            "exact",
            "For onnx on a CPU: int8 rounds the towers to 8 bits, and fast also merges like parts of a picture.",
            ("exact", "int8", "fast"),
        ),
        images=Setting("", "For onnx: your own pictures, on which the graph is compared with the model."),
        unknown_share=unknown_share_setting(),
        clip=moved_clip_setting(),
        towers=moved_towers_setting(),
    )
