"""CLIP's vision transformers, in the layouts of open_clip (and OpenAI) and of transformers."""

from typing import Any

from imaginefsl_jax.backbones import tensor_names
from imaginefsl_jax.backbones.blueprint import Blueprint, Config, Configs, TowerPlan, Unsupported, expect
from imaginefsl_jax.backbones.families import open_clip_configs, transformers_configs
from imaginefsl_jax.inputs.framing import Framing

# Fingerprints of OpenAI's ViT-B/32, B/16 and L/14, whose settings are known even without a config file.
_OPENAI = ("05ebb71149f184fa", "ec5b5ed723b09d38", "2277748a2ecb8fec")
# Training stops CLIP's scale here, and the methods that build on it take it as given.
SCALE = 100.0


def blueprint(configs: Configs) -> Blueprint | None:
    if configs.open_clip:
        return _from_open_clip(configs.open_clip)
    if configs.transformers.get("model_type", "clip") != "clip":
        return None
    if "vision_config" in configs.transformers:
        return _from_transformers(configs)
    if "clip" not in (name := configs.transformers.get("architecture", "clip")):
        raise Unsupported(f"it is timm's {name}")
    return _blueprint(Framing(224), {}, {}, only_for=_OPENAI)


def _from_open_clip(config: Config) -> Blueprint:
    vision, text = open_clip_configs.sections(config)
    if not isinstance(vision.get("layers", 12), int):
        raise Unsupported("its image tower is a ResNet")
    expect(vision, pool_type="tok")
    expect(text, pool_type="argmax")
    framing, pixels = open_clip_configs.preprocessing(config)
    image = open_clip_configs.block_settings(config, vision, ("head_width", "pool_type"))
    image["heads"] = vision.get("width", 768) // vision.get("head_width", 64)
    words = open_clip_configs.block_settings(config, text, ("heads", "pool_type")) | {"heads": text.get("heads", 8)}
    return _blueprint(framing, image | pixels, words)


def _from_transformers(configs: Configs) -> Blueprint:
    vision, text = (transformers_configs.section(configs.transformers, key) for key in ("vision_config", "text_config"))
    # Early files say 2, which transformers takes to mean the highest id.
    if (end := text.get("eos_token_id", 2)) not in (2, text.get("vocab_size", 49408) - 1):
        raise Unsupported(f"its end token, {end}, is not the highest id")
    framing, pixels = transformers_configs.preprocessing(configs.processor, Framing(vision.get("image_size", 224)))
    image, words = (
        transformers_configs.block_settings(tower, heads=heads, activation="quick_gelu", epsilon=1e-5)
        for tower, heads in ((vision, 12), (text, 8))
    )
    return _blueprint(framing, image | pixels, words)


def _blueprint(framing: Framing, image: dict[str, Any], text: dict[str, Any], only_for: tuple = ()) -> Blueprint:
    return Blueprint(
        framing,
        TowerPlan([*tensor_names.OPEN_CLIP_IMAGE, *tensor_names.TRANSFORMERS_IMAGE], image),
        TowerPlan([*tensor_names.OPEN_CLIP_TEXT, *tensor_names.TRANSFORMERS_TEXT], text),
        exempt=("logit_scale", "logit_bias", r".*\.position_ids", "input_resolution", "context_length", "vocab_size"),
        scale=SCALE,
        only_for=only_for,
    )
