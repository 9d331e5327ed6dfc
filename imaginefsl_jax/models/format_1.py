"""Models of format 1, whose description had other keys for each kind of model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from imaginefsl_jax.image_set import FORMAT_1_RANGE

_KINDS = {"supervised": "network", "instant": "instant_format_1"}


def to_format_2(old: Mapping[str, Any]) -> dict[str, Any]:
    new = {**old, "kind": _KINDS.get(old["kind"], old["kind"])}
    if old["kind"] == "pretrained_adapter":
        return new | {"settings": {"adapter": old["adapter"]}}
    pixels = old["preprocessing"]
    framing = {"size": pixels["size"]}
    if old["kind"] == "supervised":
        new |= {"names": old["classes"], "settings": {"architecture": old["architecture"]}}
        framing["shorter_side"] = pixels["resize"]
    else:
        reading = {key: old["tower"][key] for key in ("heads", "activation")} | {k: pixels[k] for k in ("mean", "std")}
        new["clip"] = old["clip"] | {"reading": reading}
    return new | {"preprocessing": {"framing": framing, "value_range": dataclasses.asdict(FORMAT_1_RANGE)}}
