"""Reads and writes PyTorch's files as NumPy arrays. Nothing but tensors and plain values is ever unpickled."""

import argparse
import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from imaginefsl_jax.disk.files import open_atomic
from imaginefsl_jax.errors import UserError, require

SUFFIXES = (".pth", ".pt", ".bin", ".tar")


def read_torch(path: epath.PathLike) -> dict[str, Any]:
    """The file's dict, with every tensor as a NumPy array (floats in float32)."""
    contents = io.BytesIO(epath.Path(path).read_bytes())
    torch = require("torch", "torch")

    def plain(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return (value.float() if value.is_floating_point() else value).detach().numpy()
        return {key: plain(item) for key, item in value.items()} if isinstance(value, Mapping) else value

    try:
        # timm's training script stores its arguments beside the weights; a Namespace holds only attributes.
        with torch.serialization.safe_globals([argparse.Namespace]):
            loaded = plain(torch.load(contents, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, KeyError, IndexError) as error:
        raise UserError(
            f"{path} is damaged, or holds more than tensors and is not safe to open. Save a plain state dict instead."
        ) from error
    if not isinstance(loaded, dict):
        raise UserError(f"{path} does not hold a state dict. Save the model's state_dict() instead.")
    return loaded


def write_torch(path: epath.PathLike, contents: Mapping[str, Any]) -> None:
    torch = require("torch", "torch")

    def tensors(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value.copy())
        return {key: tensors(item) for key, item in value.items()} if isinstance(value, Mapping) else value

    with open_atomic(path) as stream:
        torch.save(tensors(contents), stream)
