"""`format=transformers`: CLIP with a LoRA update merged into its image tower, as `from_pretrained` reads it."""

import math
from functools import partial
from typing import Any

import numpy as np
import safetensors
from PIL import Image

from imaginefsl_jax import weights
from imaginefsl_jax.backbones import tensor_names as tables
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
from imaginefsl_jax.backbones.text_tower import TextTowerConfig
from imaginefsl_jax.disk.files import write_atomic, write_json
from imaginefsl_jax.disk.name_table import to_theirs
from imaginefsl_jax.disk.torch_files import SUFFIXES, read_torch
from imaginefsl_jax.methods.classifier import CLIP_SCALE
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.workflows.export.parts import Files, merged_tower, write_safetensors

# A folder of its own, since the workdir has a config.json too.
FOLDER = "clip"
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "merges.txt")


def transformers_files(stored: StoredModel, clip_source: str) -> Files:
    clip, tower = merged_tower(stored, clip_source)
    tensors = to_theirs(tables.TRANSFORMERS_IMAGE, tower) | to_theirs(
        tables.TRANSFORMERS_TEXT, weights.arrays(clip.text)
    )
    files: Files = {
        "model.safetensors": partial(write_safetensors, tensors=tensors | {"logit_scale": _logit_scale(clip)}),
        "config.json": partial(write_json, value=_model_config(clip.config, clip.text.config)),
        "preprocessor_config.json": partial(write_json, value=_preprocessor_config(clip.config)),
    }
    if found := [path for name in _TOKENIZER_FILES if (path := clip.files.weights.parent / name).exists()]:
        files |= {path.name: partial(write_atomic, contents=path.read_bytes()) for path in found}
        settings = {"tokenizer_class": "CLIPTokenizer", "model_max_length": clip.text.config.context}
        files["tokenizer_config.json"] = partial(write_json, value=settings)
    return {f"{FOLDER}/{name}": write for name, write in files.items()}


def _logit_scale(clip: Backbone) -> np.ndarray:
    """The checkpoint's own, which our towers have no use for."""
    path, scale = clip.files.weights, None
    if path.suffix in SUFFIXES:
        scale = read_torch(path).get("logit_scale")
    else:
        with safetensors.safe_open(path, "np") as file:
            scale = file.get_tensor("logit_scale") if "logit_scale" in set(file.keys()) else None
    return np.asarray(math.log(CLIP_SCALE) if scale is None else scale, np.float32).reshape(())


def _model_config(image: ImageTowerConfig, text: TextTowerConfig) -> dict[str, Any]:
    def shape(tower: ImageTowerConfig | TextTowerConfig) -> dict[str, Any]:
        return {
            "hidden_size": tower.width,
            "intermediate_size": tower.hidden,
            "num_hidden_layers": tower.depth,
            "num_attention_heads": tower.heads,
            "hidden_act": tower.activation,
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


def _preprocessor_config(image: ImageTowerConfig) -> dict[str, Any]:
    return {
        "image_processor_type": "CLIPImageProcessor",
        "processor_class": "CLIPProcessor",
        "size": {"shortest_edge": image.size},
        "crop_size": {"height": image.size, "width": image.size},
        "resample": int(Image.Resampling.BICUBIC),
        "image_mean": list(image.mean),
        "image_std": list(image.std),
    }
