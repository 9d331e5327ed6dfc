"""What the export formats share: a model's tower in float32, and files that are ready to be written."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.layers.lora import merged_arrays
from imaginefsl_jax.methods.registry import clip_of, restore
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.weights import Arrays

# For each path in the workdir, a function that writes it there.
Files = dict[str, Callable[[epath.Path], None]]
PRECISION = "float32"


def merged_tower(stored: StoredModel, clip_source: str) -> tuple[Backbone, Arrays]:
    """The model's CLIP, and its image tower's arrays with any LoRA update added."""
    clip = clip_of(stored, clip_source, PRECISION)
    has_lora = "lora" in stored.spec.get("settings", {})
    return clip, merged_arrays(restore(stored, clip_source, PRECISION).model.tower if has_lora else clip.image)


def paper_adapter(stored: StoredModel) -> AdapterConfig:
    """The model's adapter, unless the model is a variant that no PyTorch code runs."""
    settings = stored.spec.get("settings") or {"adapter": stored.spec["adapter"]}
    adapter = AdapterConfig(**settings["adapter"])
    unusual = [key for key in settings if key not in ("adapter", "lora")]
    if adapter != AdapterConfig.for_width(adapter.width, adapter.depth):
        unusual.append(f"adapter (its pooling is {adapter.pooling})")
    if unusual:
        raise UserError(
            f"This model differs from the paper's in its {unusual[0]}, so it runs in JAX only. Use predict."
        )
    return adapter


def write_safetensors(path: epath.Path, tensors: Mapping[str, Any]) -> None:
    arrays = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    write_atomic(path, safetensors.numpy.save(arrays, {"format": "pt"}))
