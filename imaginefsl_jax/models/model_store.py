"""The `model/` folder: `model.json` describes a result, and `weights.safetensors` holds what was learned."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from etils import epath

from imaginefsl_jax.backbones.identity import Identity
from imaginefsl_jax.disk.files import open_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.models import format_1
from imaginefsl_jax.weights import Arrays

FORMAT_VERSION = 2
ADAPTER_KIND = "pretrained_adapter"


@dataclasses.dataclass(frozen=True)
class About:
    """What a model works on and what it answers. A pretrained adapter has only `clip`."""

    clip: Identity | None = None
    towers: tuple[Identity, ...] = ()
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    assumed: tuple[str, ...] | None = None  # for a model from the authors' files, what those do not hold

    def __post_init__(self) -> None:
        if len(self.names) != len(self.classes) or len(set(self.classes)) != len(self.classes):
            raise ValueError("it needs classes that differ, and one name for each")
        if self.classes and self.preprocessing is None:
            raise ValueError("it has no preprocessing")


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """`kind` names the code that rebuilds the model from `settings`, which fix its shapes, and `arrays`."""

    kind: str
    about: About
    settings: Mapping[str, Any]
    arrays: Arrays
    # What a model that was stored in format 1 said of itself, by which workdirs of that format know it.
    format_1_description: Mapping[str, Any] | None = dataclasses.field(default=None, kw_only=True)
    # Where a standalone model holds `clip`, if it has one, and then each of `towers`.
    own_towers: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)

    @classmethod
    def from_description(cls, description: Mapping[str, Any], arrays: Arrays) -> "StoredModel":
        old = description if description["format_version"] == 1 else None
        description = description if old is None else format_1.to_format_2(old)
        kind, settings = msgspec.convert((description["kind"], description["settings"]), tuple[str, dict[str, Any]])
        return cls(kind, msgspec.convert(description, About), settings, arrays, format_1_description=old)

    def description(self) -> dict[str, Any]:
        """Everything but the arrays, as plain JSON values."""
        header = {"format_version": FORMAT_VERSION, "kind": self.kind}
        return header | _plain(self.about) | {"settings": _plain(dict(self.settings))}

    def setting(self, name: str, kind: Any) -> Any:
        """One of the settings, as a value of the type that its user declares."""
        try:
            return msgspec.convert(_plain(self.settings[name]), kind)
        except (KeyError, msgspec.ValidationError) as error:
            raise damaged("The model", f"its setting {name} is missing or wrong: {error}") from error

    def fingerprint(self) -> str:
        return self._digest(self.description())

    def format_1_fingerprint(self) -> str:
        if self.format_1_description is None:
            return self.fingerprint()
        spec = {key: value for key, value in self.format_1_description.items() if key not in ("format_version", "kind")}
        return self._digest([self.format_1_description["kind"], spec])

    def _digest(self, description: Any) -> str:
        digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
        for name in sorted(self.arrays):
            digest.update(np.asarray(self.arrays[name]).tobytes())
        return digest.hexdigest()[:16]


def tower_folders(about: About) -> list[str]:
    """Those inside a standalone model's folder."""
    return [f"towers/{number}" for number in range(1, 1 + bool(about.clip) + len(about.towers))]


def save_model(folder: epath.PathLike, model: StoredModel, *, standalone: bool = False) -> None:
    """Replaces a model that is there, and no other file. The `tower_folders` of a standalone one must be there."""
    folder = epath.Path(folder)
    _check_replaceable(folder)
    weights = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in model.arrays.items()})
    # The digest ties the two files together, so that a save cut off between them cannot pass for a model.
    description = model.description() | {"sha256": hashlib.sha256(weights).hexdigest()}
    description |= {"standalone": True} if standalone else {}
    # Both are written in full before either takes its place, and model.json, which marks the folder as ours, is first.
    with open_atomic(folder / "weights.safetensors") as second, open_atomic(folder / "model.json") as first:
        second.write(weights)
        second.flush()
        first.write((json.dumps(description, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace"))


def find_model(path: epath.PathLike) -> epath.Path | None:
    """The model folder that `path` is or, for a workdir, holds."""
    path = epath.Path(path)
    return next((f for f in (path, path / "model") if f.is_dir() and (f / "model.json").exists()), None)


def load_model(path: epath.PathLike) -> StoredModel:
    folder = find_model(path)
    if folder is None:
        raise UserError(f"There is no model at {path}. Give the workdir of a finished run, or its model/ folder.")
    try:
        description = json.loads((folder / "model.json").read_bytes())
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{folder} has format {version}, from a newer release. Upgrade imaginefsl-jax to open it.")
        weights = (folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != description.pop("sha256"):
            raise ValueError("weights.safetensors is not the file that model.json describes")
        model = StoredModel.from_description(description, safetensors.numpy.load(weights))
        own = [folder / name for name in tower_folders(model.about) if description.get("standalone")]
        if lost := [tower for tower in own if not tower.is_dir()]:
            raise FileNotFoundError(f"{lost[0]} is missing")
        return dataclasses.replace(model, own_towers=tuple(map(str, own)))
    except (ValueError, KeyError, TypeError, FileNotFoundError, msgspec.ValidationError) as error:
        raise damaged(
            f"The model at {folder}", f"it has no {error}" if isinstance(error, KeyError) else error
        ) from error


def damaged(what: str, cause: object) -> UserError:
    return UserError(f"{what} is damaged ({cause}). Undo any edit of its model.json, or copy or save it again.")


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(msgspec.to_builtins(value)))


def _check_replaceable(folder: epath.Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, and a model is a folder. Choose another path.")
    if not (taken := [name for name in ("model.json", "weights.safetensors") if (folder / name).exists()]):
        return
    try:
        ours = {"format_version", "kind", "sha256"} <= json.loads((folder / "model.json").read_bytes()).keys()
    except (FileNotFoundError, ValueError, AttributeError):
        ours = False
    if not ours:
        raise UserError(f"{folder} holds a {taken[0]} that is not one of our models. Choose another folder.")
