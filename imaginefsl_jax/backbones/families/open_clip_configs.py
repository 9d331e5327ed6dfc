"""The settings of `open_clip_config.json` that mean the same in every family."""

from collections.abc import Collection
from typing import Any

from imaginefsl_jax.backbones.blueprint import Config, Unsupported, choose, expect, refuse_others, side
from imaginefsl_jax.inputs.framing import Framing

# These show in the tensors' shapes, or matter only in training, or only beside a setting that is refused.
_MODEL = ("embed_dim", "vision_cfg", "text_cfg", "quick_gelu", "custom_text", "init_logit_scale", "init_logit_bias")
_TOWER = (
    *("layers", "width", "mlp_ratio", "image_size", "patch_size", "context_length", "vocab_size"),
    *("patch_dropout", "timm_drop", "timm_drop_path", "timm_model_pretrained", "output_tokens", "final_ln_after_pool"),
    *("attn_pooler_queries", "attn_pooler_heads", "n_queries", "timm_pool", "timm_proj", "tiktoken_name"),
    *("hf_model_pretrained", "hf_proj_type", "hf_pooler_type", "proj", "pooler_type", "attention_mode", "pos_embed"),
    *("rope_temperature", "mlp_type", "norm_eps", "norm_placement"),
)
_USUAL = {"pos_embed_type": "learnable", "block_type": "default", "text_arch": "clip", "proj_type": "linear"}


def sections(config: Config) -> tuple[Config, Config]:
    """The settings of the image tower and of the text tower."""
    refuse_others(config["model_cfg"], (*_MODEL, "nonscalar_logit_scale"))
    return config["model_cfg"]["vision_cfg"], config["model_cfg"]["text_cfg"]


def block_settings(config: Config, tower: Config, understood: Collection[str]) -> dict[str, Any]:
    """A tower's activation and epsilon. `understood` names the other settings that the caller has checked."""
    expect(tower, **_USUAL)
    refuse_others(tower, (*_TOWER, *_USUAL, "act_kwargs", "norm_kwargs", *understood))
    activation, norm = tower.get("act_kwargs") or {}, tower.get("norm_kwargs") or {}
    refuse_others(activation, ["approximate"])
    if norm.keys() - {"eps"}:
        raise Unsupported(f"norm_kwargs is {norm!r}")
    gelu = choose(activation, "approximate", {"none": "gelu", "tanh": "tanh_gelu"}, "none")
    quick = config["model_cfg"].get("quick_gelu")
    return {"activation": "quick_gelu" if quick else gelu, "epsilon": norm.get("eps", 1e-5)}


def preprocessing(config: Config) -> tuple[Framing, dict[str, Any]]:
    """The framing, and the pixels' mean and deviation where they are stated."""
    pixels = config.get("preprocess_cfg", {})
    expect(pixels, mode="RGB")
    refuse_others(pixels, ("size", "mode", "mean", "std", "interpolation", "resize_mode", "fill_color"))
    framing = Framing(
        side(config["model_cfg"]["vision_cfg"].get("image_size", 224)),
        choose(pixels, "resize_mode", {"shortest": "centre", "squash": "whole"}, "shortest"),
        resampling=choose(
            pixels, "interpolation", {"bicubic": "bicubic", "random": "bicubic", "bilinear": "bilinear"}, "bicubic"
        ),
    )
    return framing, {key: tuple(pixels[key]) for key in ("mean", "std") if key in pixels}
