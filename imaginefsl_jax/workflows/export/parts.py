"""What the export formats share: a model in float32, and files that are ready to be written."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.methods.predictor import Predictor, restore
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.models.model_store import StoredModel

# For each path in the workdir, a function that writes it there.
Files = dict[str, Callable[[epath.Path], None]]
PRECISION = "float32"


def restored(stored: StoredModel, config: ConfigDict) -> Predictor:
    return restore(stored, config.clip, PRECISION, towers=config.towers)


def paper_adapter(stored: StoredModel) -> AdapterConfig:
    """The model's adapter, unless the model is a variant that no PyTorch code runs."""
    adapter = stored.setting("adapter", AdapterConfig)
    unusual = [key for key in stored.settings if key not in ("adapter", "lora")]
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
