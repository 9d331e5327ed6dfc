"""The `model/` folder: `model.json` describes a result, and `weights.safetensors` holds what was learned."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from imaginefsl_jax.disk.files import write_atomic, write_json
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.weights import Arrays

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """`kind` names the code that rebuilds the model from `spec` (plain JSON values) and `arrays`."""

    kind: str
    spec: dict[str, Any]
    arrays: Arrays

    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.kind, self.spec], sort_keys=True).encode())
        for name in sorted(self.arrays):
            digest.update(np.asarray(self.arrays[name]).tobytes())
        return digest.hexdigest()[:16]


def save_model(folder: epath.PathLike, model: StoredModel) -> None:
    folder = epath.Path(folder)
    weights = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in model.arrays.items()})
    write_atomic(folder / "weights.safetensors", weights)
    # The digest ties the two files together, so that a save cut off between them cannot pass for a model.
    header = {"format_version": FORMAT_VERSION, "kind": model.kind, "sha256": hashlib.sha256(weights).hexdigest()}
    write_json(folder / "model.json", header | model.spec)


def find_model(path: epath.PathLike) -> epath.Path | None:
    """The model folder that `path` is or, for a workdir, holds."""
    path = epath.Path(path)
    return next((f for f in (path, path / "model") if f.is_dir() and (f / "model.json").exists()), None)


def load_model(path: epath.PathLike) -> StoredModel:
    folder = find_model(path)
    if folder is None:
        raise UserError(f"There is no model at {path}. Give the workdir of a finished run, or its model/ folder.")
    try:
        spec = json.loads((folder / "model.json").read_bytes())
        if (version := spec.pop("format_version")) > FORMAT_VERSION:
            raise UserError(f"{folder} has format {version}, from a newer release. Upgrade imaginefsl-jax to open it.")
        weights = (folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != spec.pop("sha256"):
            raise ValueError("weights.safetensors is not the file that model.json describes")
        return StoredModel(spec.pop("kind"), spec, safetensors.numpy.load(weights))
    except (ValueError, KeyError, FileNotFoundError) as error:
        raise UserError(f"The model at {folder} is damaged ({error}). Copy or save it again.") from error
