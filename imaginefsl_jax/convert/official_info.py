"""`<stem>_info.json`, beside the authors' classifier files: what their code takes from flags and from folder names."""

import collections
import contextlib
import dataclasses
import math
import os
from typing import Any

import msgspec
from etils import epath

from imaginefsl_jax.backbones.identity import Identity
from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.inputs.text_files import read_json, read_lines

SUFFIX = "_info.json"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Info:
    """Users write the first two. `export` writes all that apply."""

    classes: list[str] | None = None  # in the order of the classifiers' rows
    fusion_weight: float | None = None
    names: list[str] | None = None
    confidence: float | None = None
    temperature: float | None = None  # the authors' name for the logarithm of the VL scale
    lora_rank: int | None = None  # for their flag; the factors' shapes show it too
    clip: Identity | None = None
    preprocessing: Preprocessing | None = None

    def to_json(self) -> dict[str, Any]:
        given = {key: value for key, value in dataclasses.asdict(self).items() if value is not None}
        return {"format_version": FORMAT_VERSION} | given


def read_info(path: epath.Path) -> Info:
    if not path.exists():
        return Info()
    given = read_json(path)
    if not isinstance(given, dict):
        raise UserError(f'{path} must look like this: {{"classes": "classes.txt", "fusion_weight": 0.4}}')
    given = {key: value for key, value in given.items() if value is not None}
    if given.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise UserError(f"{path} is from a newer release. Upgrade imaginefsl-jax to open it.")
    for key in given:
        check_choice(f"key in {path.name}", key, [field.name for field in dataclasses.fields(Info)])
    for key, lowest, highest in (("fusion_weight", 0, 1), ("confidence", 0, math.inf), ("temperature", -20, 20)):
        if key in given:
            given[key] = _number(given[key], lowest, highest, f"{key} in {path}")
    if "classes" in given:
        given["classes"] = _classes(given["classes"], path)
    if "names" in given and not (_are_texts(given["names"]) and len(given["names"]) == len(given.get("classes", ()))):
        raise UserError(f"names in {path} must list one name for each of its classes. Correct or remove it.")
    for key, kind in (("clip", Identity), ("preprocessing", Preprocessing)):
        try:
            given[key] = msgspec.convert(given.get(key), kind | None)
        except msgspec.ValidationError:
            advice = ", and set --config.clip instead" if key == "clip" else ""
            raise UserError(f"{key} in {path} is for export to write. Remove it{advice}.") from None
    return Info(**given)


def _number(given: Any, lowest: float, highest: float, what: str) -> float:
    with contextlib.suppress(ValueError):
        if lowest <= (number := float(str(given))) <= highest:
            return number
    raise UserError(f"{what} must be a number from {lowest} to {highest}, not {given!r}.")


def _classes(given: Any, path: epath.Path) -> list[str]:
    if isinstance(given, str):
        source = path.parent / os.path.expanduser(given)
        given = _class_folders(source) if source.is_dir() else read_lines(source)
    if not _are_texts(given):
        raise UserError(f"classes in {path} must be a list of names in quotes, a text file, or the training folder.")
    if twice := [name for name, count in collections.Counter(given).items() if count > 1]:
        raise UserError(f"classes in {path} has {twice[0]!r} twice. Give each row a name of its own.")
    return given


def _class_folders(root: epath.Path) -> list[str]:
    """The authors' code labels by torchvision's ImageFolder, which sorts by code point: Z before a, 10 before 2."""
    root = root / "train" if (root / "train").is_dir() and (root / "val").is_dir() else root
    return sorted(folder.name for folder in root.iterdir() if folder.is_dir() and not folder.name.startswith("."))


def _are_texts(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)
