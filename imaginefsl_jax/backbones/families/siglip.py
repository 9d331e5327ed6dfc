"""SigLIP and SigLIP 2 at a fixed resolution, in the layouts of open_clip and of transformers."""

import re
from typing import Any

from imaginefsl_jax.backbones import tensor_names
from imaginefsl_jax.backbones.blueprint import (
    Blueprint,
    Config,
    Configs,
    TowerPlan,
    Unsupported,
    choose,
    expect,
    refuse_others,
)
from imaginefsl_jax.backbones.families import open_clip_configs, transformers_configs
from imaginefsl_jax.backbones.tokenizer import Cleaning, lower_case, without_punctuation
from imaginefsl_jax.disk.name_table import ONE_ROW, ONE_TOKEN, PATCH_CONVOLUTION, TRANSPOSED, Rule, linear, nest, norm
from imaginefsl_jax.inputs.framing import Framing

_TIMM_NAME = re.compile(r"vit_(base|large|so400m|giantopt)_(patch\d+)_siglip_(\d+)")
# timm builds these with GELU's tanh form, and the models that the first SigLIP also had with the exact one.
_TIMM_TANH = re.compile(r"vit_(base_patch32|large_patch16(?=_siglip_512)|so400m_patch16|giantopt_patch16)_siglip_\d+")
_HALF = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}

_TIMM_IMAGE = [
    Rule("embedding.kernel", "patch_embed.proj.weight", PATCH_CONVOLUTION),
    Rule("embedding.bias", "patch_embed.proj.bias"),
    Rule("positions", "pos_embed", ONE_ROW),
    *nest("stack.blocks.#.", "blocks.#.", tensor_names.TIMM_BLOCK),
    *norm("output_norm", "norm"),
    Rule("pool.probe", "attn_pool.latent", ONE_TOKEN),
    *linear("pool.qkv", "attn_pool.q", "attn_pool.kv"),
    *linear("pool.out", "attn_pool.proj"),
    *norm("pool.norm", "attn_pool.norm"),
    *nest("pool.", "attn_pool.", tensor_names.MLP),
]
_TRANSFORMERS_IMAGE = [
    Rule("embedding.kernel", "embeddings.patch_embedding.weight", PATCH_CONVOLUTION),
    Rule("embedding.bias", "embeddings.patch_embedding.bias"),
    Rule("positions", "embeddings.position_embedding.weight"),
    *tensor_names.TRANSFORMERS_BLOCKS,
    *norm("output_norm", "post_layernorm"),
    Rule("pool.probe", "head.probe", ONE_TOKEN),
    Rule("pool.qkv.kernel", "head.attention.in_proj_weight", TRANSPOSED),
    Rule("pool.qkv.bias", "head.attention.in_proj_bias"),
    *linear("pool.out", "head.attention.out_proj"),
    *norm("pool.norm", "head.layernorm"),
    *nest("pool.", "head.", tensor_names.MLP),
]
_IMAGE = [*nest("", "visual.trunk.", _TIMM_IMAGE), *nest("", "vision_model.", _TRANSFORMERS_IMAGE)]
_TEXT = [
    *nest("", "text.", [*tensor_names.OPEN_CLIP_TEXT, *linear("projection", "text_projection")]),
    *tensor_names.TRANSFORMERS_TEXT,
    *linear("projection", "text_model.head"),
]


def blueprint(configs: Configs) -> Blueprint | None:
    if configs.transformers.get("model_type") == "siglip":
        return _from_transformers(configs)
    if configs.open_clip and "siglip" in (configs.open_clip["model_cfg"]["vision_cfg"].get("timm_model_name") or ""):
        return _from_open_clip(configs.open_clip)
    return None


def _from_open_clip(config: Config) -> Blueprint:
    vision, text = open_clip_configs.sections(config)
    if not (name := _TIMM_NAME.fullmatch(vision["timm_model_name"])):
        raise Unsupported(f"its image tower is timm's {vision['timm_model_name']}")
    choose(vision, "timm_pool", {"map": None}, "avg")
    choose(vision, "timm_proj", {"none": None, "": None}, "linear")
    choose(text, "pool_type", {"last": None}, "argmax")
    choose(text, "no_causal_mask", {True: None}, False)
    # open_clip hands timm these, and none of its own settings for a block.
    changed = vision.get("timm_model_kwargs") or {}
    refuse_others(changed, ("embed_dim", "depth", "num_heads", "mlp_ratio", "patch_size", "act_layer"))
    open_clip_configs.block_settings(config, vision, ("timm_model_name", "timm_model_kwargs"))
    usual = "gelu_tanh" if _TIMM_TANH.fullmatch(name[0]) else "gelu"
    image = {
        "heads": changed.get("num_heads", 12 if name[1] == "base" else 16),
        "activation": choose(changed, "act_layer", {"gelu": "gelu", "gelu_tanh": "tanh_gelu"}, usual),
        "epsilon": 1e-6,
    }
    understood = ("heads", "pool_type", "no_causal_mask", "proj_bias", "hf_tokenizer_name", "tokenizer_kwargs")
    words = open_clip_configs.block_settings(config, text, understood) | {"heads": text.get("heads", 8)}
    tokenizer = text.get("tokenizer_kwargs") or {}
    refuse_others(tokenizer, ["clean"])
    clean = choose(tokenizer, "clean", {"canonicalize": without_punctuation, "lower": lower_case}, "whitespace")
    framing, pixels = open_clip_configs.preprocessing(config)
    return _blueprint(framing, image | pixels, words, clean)


def _from_transformers(configs: Configs) -> Blueprint:
    vision, text = (transformers_configs.section(configs.transformers, key) for key in ("vision_config", "text_config"))
    expect(vision, vision_use_head=True)
    usual = Framing(vision.get("image_size", 224), "whole")
    framing, pixels = transformers_configs.preprocessing(configs.processor, usual)
    image, words = (
        transformers_configs.block_settings(tower, heads=12, activation="gelu_pytorch_tanh", epsilon=1e-6)
        for tower in (vision, text)
    )
    # The first SigLIP's tokenizer file drops punctuation itself. The second's keeps it, in transformers.
    return _blueprint(framing, _HALF | image | pixels, words, lower_case)


def _blueprint(framing: Framing, image: dict[str, Any], text: dict[str, Any], clean: Cleaning) -> Blueprint:
    return Blueprint(
        framing,
        TowerPlan(_IMAGE, image),
        TowerPlan(_TEXT, text | {"causal": False}),
        # The bias adds the same to every class's logit.
        exempt=("logit_scale", "logit_bias", r".*\.position_ids"),
        clean=clean,
        pads_with_end_token="</s>",  # The first SigLIP's. The second has another, and pads with the id 0.
    )
