"""The settings of transformers' config and processor files that mean the same in every family."""

import math
from typing import Any

import numpy as np

from imaginefsl_jax.backbones.blueprint import Config, Unsupported, choose, expect, side
from imaginefsl_jax.inputs.framing import Framing

_ACTIVATIONS = {"gelu": "gelu", "quick_gelu": "quick_gelu", "gelu_pytorch_tanh": "tanh_gelu", "gelu_new": "tanh_gelu"}


def section(config: Config, key: str) -> Config:
    """`vision_config` or `text_config`. Early files give them twice, and the second counts."""
    return {**(config.get(key) or {}), **(config.get(f"{key}_dict") or {})}


def block_settings(tower: Config, *, heads: int, activation: str, epsilon: float) -> dict[str, Any]:
    """A tower's settings, given the family's defaults, which its files leave out."""
    expect(tower, num_channels=3)
    return {
        "heads": tower.get("num_attention_heads", heads),
        "activation": choose(tower, "hidden_act", _ACTIVATIONS, activation),
        "epsilon": tower.get("layer_norm_eps", epsilon),
    }


def preprocessing(processor: Config, usual: Framing) -> tuple[Framing, dict[str, Any]]:
    """The framing, and the pixels' mean and deviation where they are stated."""
    expect(processor, do_resize=True, do_rescale=True, do_normalize=True, do_pad=False)
    if not math.isclose(processor.get("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-6):
        raise Unsupported(f"rescale_factor is {processor['rescale_factor']}")
    resampling = choose(processor, "resample", {2: "bilinear", 3: "bicubic"}, 3)
    size = processor.get("size") or usual.shorter_side or usual.size
    crops = usual.keeps == "centre" if processor.get("do_center_crop") is None else processor["do_center_crop"]
    if isinstance(size, int):
        size = {"shortest_edge": size} if usual.keeps == "centre" else {"height": size, "width": size}
    size = {key: value for key, value in size.items() if value}
    crop = processor.get("crop_size") or usual.size
    crop = side([crop["height"], crop["width"]] if isinstance(crop, dict) else crop)
    if size.keys() == {"shortest_edge"} and crops:
        shorter_side = size["shortest_edge"] if size["shortest_edge"] != crop else None
        framing = Framing(crop, "centre", shorter_side, resampling, rounds_down=True)
    elif size.keys() == {"height", "width"} and (not crops or size["height"] == crop):
        framing = Framing(side(list(size.values())), "whole", resampling=resampling)
    else:
        raise Unsupported(f"its processor resizes to {size} {'and then crops' if crops else 'without a crop'}")
    stated = {key: processor[f"image_{key}"] for key in ("mean", "std") if processor.get(f"image_{key}") is not None}
    return framing, {key: tuple(np.broadcast_to(value, 3).tolist()) for key, value in stated.items()}
