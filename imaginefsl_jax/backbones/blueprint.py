"""What a family's loader makes of a checkpoint's config files, and the checks that every loader needs."""

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from imaginefsl_jax.backbones.tokenizer import Cleaning, lower_case
from imaginefsl_jax.disk.name_table import Rule
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.weights import Arrays

CONFIG_FILES = ("open_clip_config.json", "config.json", "preprocessor_config.json", "processor_config.json")
Config = Mapping[str, Any]


class Unsupported(Exception):
    """A checkpoint asks for something that the towers do not do. The message says what."""


@dataclasses.dataclass(frozen=True)
class TowerPlan:
    """How to read one tower. Sizes come from its tensors' shapes, and `settings` has what those do not show."""

    rules: Sequence[Rule]
    settings: Mapping[str, Any]
    finish: Callable[[Arrays], Arrays] = dict  # whatever the rules cannot say


@dataclasses.dataclass(frozen=True)
class Blueprint:
    framing: Framing
    image: TowerPlan
    text: TowerPlan | None = None
    exempt: Sequence[str] = ()  # regular expressions for the tensors that neither tower uses
    clean: Cleaning = lower_case
    pads_with_end_token: str = ""
    scale: float | None = None  # from cosines to logits; by default the checkpoint's `logit_scale` says
    only_for: Collection[str] = ()  # where the settings are assumed, the fingerprints that they are known to fit


@dataclasses.dataclass(frozen=True)
class Configs:
    """A checkpoint's config files: those of open_clip or those of transformers, whichever go with its weights."""

    open_clip: Config
    transformers: Config
    processor: Config

    @classmethod
    def beside(cls, weights: Path) -> "Configs":
        open_clip, transformers, preprocessor, processor = (_read(weights.parent / name) for name in CONFIG_FILES)
        is_open_clip, is_transformers = "model_cfg" in open_clip, {"model_type", "vision_config"} & transformers.keys()
        if is_open_clip and (weights.name.startswith("open_clip") or not is_transformers):
            return cls(open_clip, {}, {})
        return cls({}, transformers, processor.get("image_processor") or preprocessor)


def _read(path: Path) -> Config:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a valid JSON config ({error}). Download it again.") from error


def choose(config: Config, key: str, meanings: Mapping[Any, Any], default: Any) -> Any:
    """What the value of a setting means to us. A value that is not listed is refused."""
    value = default if config.get(key) is None else config[key]
    for known, meaning in meanings.items():
        if value == known:
            return meaning
    raise Unsupported(f"{key} is {value!r}")


def expect(config: Config, **values: Any) -> None:
    """Refuses settings that are given, but not with these values."""
    for key, value in values.items():
        if config.get(key) not in (None, value):
            raise Unsupported(f"{key} is {config[key]!r}")


def refuse_others(config: Config, understood: Collection[str]) -> None:
    """Refuses every setting that is turned on and that the loader has not looked at."""
    if unknown := [key for key, value in config.items() if value and key not in understood]:
        raise Unsupported(f"{unknown[0]} is {config[unknown[0]]!r}")


def side(size: Any) -> int:
    """The side of a square that is given as a number or a pair."""
    sides = set(size) if isinstance(size, list | tuple) else {size}
    if len(sides) != 1:
        raise Unsupported(f"its pictures are {size}, not square")
    return int(sides.pop())
