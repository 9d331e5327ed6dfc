"""An image tower alone and under our own names, as a standalone model holds it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import msgspec

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.blueprint import Blueprint, Configs, TowerPlan, Unsupported
from imaginefsl_jax.backbones.identity import Reading
from imaginefsl_jax.disk.name_table import Rule
from imaginefsl_jax.inputs.framing import Framing

_MODEL_TYPE, FORMAT_VERSION = "imaginefsl_image_tower", 1


def config_of(backbone: Backbone, tensors: Iterable[str]) -> dict[str, Any]:
    """The `config.json` that goes beside the backbone's `image_arrays`."""
    config = {"model_type": _MODEL_TYPE, "format_version": FORMAT_VERSION, "tensors": list(tensors)}
    described = {"framing": backbone.framing, "reading": backbone.identity.reading}
    return config | msgspec.to_builtins(described) | {"scale": backbone.scale if backbone.has_scale else None}


def blueprint(configs: Configs) -> Blueprint | None:
    config = configs.transformers
    if config.get("model_type") != _MODEL_TYPE:
        return None
    if config["format_version"] > FORMAT_VERSION:
        raise Unsupported("it is from a newer release of imaginefsl-jax")
    reading = dataclasses.asdict(msgspec.convert(config["reading"], Reading))
    plan = TowerPlan([Rule(name, name) for name in config["tensors"]], reading)
    return Blueprint(msgspec.convert(config["framing"], Framing), plan, scale=config["scale"])
