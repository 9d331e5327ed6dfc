"""`format=transformers`: CLIP with a LoRA update merged into its image tower, as `from_pretrained` reads it."""

import math
import re
from functools import partial
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax import weights
from imaginefsl_jax.backbones import tensor_names as tables
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
from imaginefsl_jax.backbones.text_tower import TextTowerConfig
from imaginefsl_jax.convert.official import is_clip
from imaginefsl_jax.disk.files import write_atomic, write_json
from imaginefsl_jax.disk.name_table import to_theirs
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.layers.lora import merged_arrays
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.workflows.export.parts import Files, restored, write_safetensors

# A folder of its own, since the workdir has a config.json too.
FOLDER = "clip"
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "merges.txt")


def transformers_files(stored: StoredModel, config: ConfigDict) -> Files:
    predictor = restored(stored, config)
    assert predictor.encoder is not None and predictor.encoder.clip is not None
    clip, framing = predictor.encoder.clip, predictor.encoder.preprocessing.framing
    if not is_clip(clip.config):
        raise UserError(
            f"format=transformers writes a CLIPModel, and {clip.files.source} has other layers than CLIP. "
            "Use --config.format=torch"
        )
    tensors = to_theirs(tables.TRANSFORMERS_IMAGE, merged_arrays(predictor.model.tower))
    tensors |= to_theirs(tables.TRANSFORMERS_TEXT, weights.arrays(clip.text))
    files: Files = {
        "model.safetensors": partial(write_safetensors, tensors=tensors | {"logit_scale": _logit_scale(clip)}),
        "config.json": partial(write_json, value=_model_config(clip.config, clip.text.config)),
        "preprocessor_config.json": partial(write_json, value=_preprocessor_config(clip.config, framing)),
    }
    if found := [path for name in _TOKENIZER_FILES if (path := clip.files.weights.parent / name).exists()]:
        files |= {path.name: partial(write_atomic, contents=path.read_bytes()) for path in found}
        settings = {"tokenizer_class": "CLIPTokenizer", "model_max_length": clip.text.config.context}
        files["tokenizer_config.json"] = partial(write_json, value=settings)
    return {f"{FOLDER}/{name}": write for name, write in files.items()}


def _logit_scale(clip: Backbone) -> np.ndarray:
    """The checkpoint's own, which our towers have no use for."""
    scale = clip.tensors(re.compile("logit_scale")).get("logit_scale", math.log(clip.scale))
    return np.asarray(scale, np.float32).reshape(())


def _model_config(image: ImageTowerConfig, text: TextTowerConfig) -> dict[str, Any]:
    def shape(tower: ImageTowerConfig | TextTowerConfig) -> dict[str, Any]:
        return {
            "hidden_size": tower.width,
            "intermediate_size": tower.hidden,
            "num_hidden_layers": tower.depth,
            "num_attention_heads": tower.heads,
            "hidden_act": tower.activation.replace("tanh_gelu", "gelu_pytorch_tanh"),
            "layer_norm_eps": tower.epsilon,
            "projection_dim": tower.output,
        }

    tokens = {"vocab_size": text.vocabulary, "bos_token_id": text.vocabulary - 2, "eos_token_id": text.vocabulary - 1}
    return {
        "architectures": ["CLIPModel"],
        "model_type": "clip",
        "projection_dim": image.output,
        "vision_config": shape(image) | {"image_size": image.size, "patch_size": image.patch},
        "text_config": shape(text) | tokens | {"max_position_embeddings": text.context},
    }


def _preprocessor_config(image: ImageTowerConfig, framing: Framing) -> dict[str, Any]:
    crops, square = framing.keeps == "centre", {"height": framing.size, "width": framing.size}
    return {
        "image_processor_type": "CLIPImageProcessor",
        "processor_class": "CLIPProcessor",
        "size": {"shortest_edge": framing.shorter_side or framing.size} if crops else square,
        "do_center_crop": crops,
        "crop_size": square,
        "resample": int(Image.Resampling[framing.resampling.upper()]),
        "image_mean": list(image.mean),
        "image_std": list(image.std),
    }
