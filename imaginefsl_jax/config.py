"""Settings: how a config file builds them, and how users' overrides are checked against them."""

import ast
import math
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from imaginefsl_jax.disk.resources import CONFIGS
from imaginefsl_jax.errors import UserError, check_choice

DEFAULT_CLIP = "timm/vit_base_patch16_clip_224.openai"
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Keys that mean the same in every job that has them, with their lowest and highest values.
_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**30),
    **dict.fromkeys(("steps", "epochs", "batch_size", "chunk_size", "checkpoint_every", "log_every"), (1, 2**31 - 1)),
    **dict.fromkeys(("data.shots", "data.val_shots", "learning_rate", "weight_decay"), (0, math.inf)),
    **dict.fromkeys(("real_weight", "warmup"), (0, 1)),
    "crops": (0, 1000),
    "smallest_crop": (0.001, 1),
}


def settings(job: str, **keys: Any) -> ConfigDict:
    """The config of `job`, a key of `jobs.WORKFLOWS`."""
    return ConfigDict({"job": job, "name": job, "seed": 0, **keys})


def automatic(kind: type) -> Any:
    """A setting that the job works out unless the user gives it."""
    return placeholder(kind)


def loop_settings(checkpoint_every: int, log_every: int = 10) -> dict[str, Any]:
    """The keys that every training job has."""
    return {
        "precision": "auto",
        "chunk_size": automatic(int),
        "checkpoint_every": checkpoint_every,
        "log_every": log_every,
    }


def few_shot_settings(method: str, **keys: Any) -> ConfigDict:
    """The config of a few-shot method: what all of them take, and its own keys."""
    data = {
        "root": "",
        "shots": automatic(int),
        "val_shots": automatic(int),
        "synthetic": "",
        "names": "",
        "templates": "",
        "descriptions": "",
        "targets": (),
    }
    common = {"method": method, "data": data, "clip": DEFAULT_CLIP, "precision": "auto", "base_to_new": False}
    return settings("few_shot", **common | keys)


def training_settings(learning_rate: float, epochs: int, search: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a few-shot method that trains. `search` lists the values to try for some of them."""
    return loop_settings(checkpoint_every=200) | {
        "pretrained": "",
        "steps": automatic(int),
        "epochs": epochs,
        "batch_size": automatic(int),
        "learning_rate": learning_rate,
        "weight_decay": 1e-4,
        "real_weight": 0.8,
        "augment": True,
        "smallest_crop": automatic(float),
        "search": {"enabled": False, "exhaustive": True, **search},
    }


def closed_form_settings(method: str, *chosen: str) -> ConfigDict:
    """The config of a baseline without training. Unset, the `chosen` keys are picked on the validation pictures."""
    return few_shot_settings(method, crops=10, real_weight=0.8, **{key: automatic(float) for key in chosen})


def pretraining_settings(method: str, *, pooling: str, **keys: Any) -> ConfigDict:
    """The config of another way to pretrain the adapter. `warmup` is a share of the steps."""
    common = {
        "method": method,
        "data": {"root": "", "fractal_categories": 1000},
        "clip": DEFAULT_CLIP,
        "adapter": adapter_settings() | {"pooling": pooling},
        "steps": automatic(int),
        "batch_size": automatic(int),
        "learning_rate": automatic(float),
    }
    return settings("homdino", **common | loop_settings(checkpoint_every=500) | keys)


def adapter_settings() -> dict[str, Any]:
    """Unset, these follow the pretrained adapter or else the paper."""
    return {"depth": automatic(int), "pooling": ""}


def config_names() -> list[str]:
    return sorted(path.relative_to(CONFIGS).with_suffix("").as_posix() for path in CONFIGS.rglob("*.py"))


def config_file(name: str) -> Path:
    """The file for a path such as `configs/homdino.py` or a bundled name such as `homdino`."""
    if name.endswith(".py") and Path(name).is_file():
        return Path(name)
    bundled = name.removeprefix("configs/").removesuffix(".py")
    check_choice("config", bundled, config_names())
    return CONFIGS / f"{bundled}.py"


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config and sets dotted keys in it. Text is read as the type that the key has."""
    path = config_file(name)
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise UserError(f"{path} is not a config: it must define get_config(). Start from a file in configs/.")
    config = get_config()
    config.name = path.stem
    return override(config, overrides or {})


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    known = user_settings(config)
    for key, value in overrides.items():
        check_choice("setting", key, known)
        *groups, leaf = key.split(".")
        group = config[".".join(groups)] if groups else config
        try:
            group[leaf] = _convert(value, group.get_type(leaf), known[key])
        except (TypeError, ValueError, SyntaxError, KeyError) as error:
            raise UserError(f"{key} must be {_describe(group.get_type(leaf))}, not {value!r}.") from error
        if key in _RANGES and isinstance(number := group[leaf], int | float):
            lowest, highest = _RANGES[key]
            if not lowest <= number <= highest:
                bound = f"at most {highest}" if number > highest else f"at least {lowest}"
                raise UserError(f"{key} must be {bound}, not {value}.")
    return config


def user_settings(config: ConfigDict) -> dict[str, Any]:
    """The settings that users may change, by dotted key."""
    return {key: value for key, value in flatten(config).items() if key not in ("job", "name")}


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Every setting under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping | ConfigDict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _convert(value: Any, kind: type, default: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None and default is not None:
        if kind is str:
            return ""
        raise TypeError(value)
    if not isinstance(value, str):
        return kind(value) if kind in (tuple, list) else value
    if kind in (str, type(None)):
        # Shells leave the ~ of `--config.key=~/photos` as it is.
        return os.path.expanduser(value) if value.startswith("~/") else value
    if value == "None" and default is None:
        return None
    if kind is bool:
        return _TRUTH[value.lower()]
    if kind in (tuple, list):
        return kind(_item(part, default) for part in value.strip("()[] ").split(",") if part.strip())
    return kind(value)


def _item(text: str, default: Any) -> Any:
    if default and not isinstance(default[0], str):
        return ast.literal_eval(text.strip())
    return text.strip(" '\"")


def _describe(kind: type) -> str:
    words = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}
    return words.get(kind, "a list with commas between its values")
