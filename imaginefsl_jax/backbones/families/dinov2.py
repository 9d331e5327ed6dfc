"""DINOv2, with and without registers, in the layout of transformers. It has no text tower."""

import functools
import math

import numpy as np

from imaginefsl_jax.backbones import tensor_names
from imaginefsl_jax.backbones.blueprint import Blueprint, Configs, TowerPlan, Unsupported, expect
from imaginefsl_jax.backbones.families import transformers_configs
from imaginefsl_jax.disk.name_table import ONE_ROW, ONE_TOKEN, PATCH_CONVOLUTION, Rule, linear, nest, norm
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.weights import Arrays

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_LAYER_SCALE = ".layer_scale"
_BLOCK = [
    *norm("mixer_norm", "norm1"),
    *linear("mixer.qkv", *(f"attention.attention.{part}" for part in ("query", "key", "value"))),
    *linear("mixer.out", "attention.output.dense"),
    Rule(f"mixer.out{_LAYER_SCALE}", "layer_scale1.lambda1"),
    *norm("mlp_norm", "norm2"),
    *tensor_names.MLP,
    *linear("mlp.up", "mlp.weights_in"),
    *linear("mlp.down", "mlp.weights_out"),
    Rule(f"mlp.down{_LAYER_SCALE}", "layer_scale2.lambda1"),
]
_RULES = [
    Rule("embedding.kernel", "embeddings.patch_embeddings.projection.weight", PATCH_CONVOLUTION),
    Rule("embedding.bias", "embeddings.patch_embeddings.projection.bias"),
    Rule("cls_token", "embeddings.cls_token", ONE_TOKEN),
    Rule("registers", "embeddings.register_tokens", ONE_ROW),
    Rule("positions", "embeddings.position_embeddings", ONE_ROW),
    *nest("stack.blocks.#.", "encoder.layer.#.", _BLOCK),
    *norm("output_norm", "layernorm"),
]


def blueprint(configs: Configs) -> Blueprint | None:
    config = configs.transformers
    if config.get("model_type") not in ("dinov2", "dinov2_with_registers"):
        return None
    expect(config, qkv_bias=True)
    if any(name.endswith("ForImageClassification") for name in config.get("architectures") or ()):
        raise Unsupported("it has a classifier on top")
    framing, pixels = transformers_configs.preprocessing(configs.processor, Framing(224, shorter_side=256))
    settings = transformers_configs.block_settings(config, heads=12, activation="gelu", epsilon=1e-6)
    if config.get("use_swiglu_ffn"):
        settings["activation"] = "swiglu"
    finish = functools.partial(_finish, size=framing.size, antialias=config["model_type"] != "dinov2")
    return Blueprint(framing, TowerPlan(_RULES, _IMAGENET | settings | pixels, finish), exempt=[r".*\.mask_token"])


def _finish(values: Arrays, size: int, antialias: bool) -> Arrays:
    """Multiplies each LayerScale into the layer before it, and resizes the positions to the frame."""
    values = {name: value.astype(np.float32, copy=False) for name, value in values.items()}
    for layer in [name.removesuffix(_LAYER_SCALE) for name in values if name.endswith(_LAYER_SCALE)]:
        scale = values.pop(layer + _LAYER_SCALE)
        values |= {name: values[name] * scale for name in (f"{layer}.kernel", f"{layer}.bias")}
    first, patches = values["positions"][:1], values["positions"][1:]
    old, new = math.isqrt(len(patches)), size // math.isqrt(len(values["embedding.kernel"]) // 3)
    resize = _bicubic(old, new, antialias)
    resized = np.einsum("ay,bx,yxw->abw", resize, resize, patches.reshape(old, old, -1), optimize=True)
    return values | {"positions": np.concatenate([first, resized.reshape(new**2, -1)], dtype=np.float32)}


def _bicubic(old: int, new: int, antialias: bool) -> np.ndarray:
    """PyTorch's bicubic resizing along one axis, as a matrix. Its two kinds differ in their kernel and their edges."""
    slope, stretch = (-0.5, max(1, old / new)) if antialias else (-0.75, 1)
    taps = np.arange(old) if antialias else np.arange(-2, old + 2)
    x = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - taps) / stretch
    weights = np.where(x < 1, ((slope + 2) * x - slope - 3) * x**2 + 1, slope * (x - 1) * (x - 2) ** 2 * (x < 2))
    return weights / weights.sum(1, keepdims=True) @ np.eye(old)[taps.clip(0, old - 1)]
