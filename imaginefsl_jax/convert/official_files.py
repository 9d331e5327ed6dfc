"""Turns the checkpoint files of ImagineFSL's authors into stored models."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.loading import load_clip, load_recorded
from imaginefsl_jax.backbones.tensor_names import OPEN_CLIP_VISUAL
from imaginefsl_jax.config import DEFAULT_CLIP
from imaginefsl_jax.convert import official, official_info
from imaginefsl_jax.convert.official_info import Info
from imaginefsl_jax.disk.name_table import to_ours
from imaginefsl_jax.disk.torch_files import read_torch
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.framing import Framing, Preprocessing
from imaginefsl_jax.inputs.names import readable_names
from imaginefsl_jax.layers.lora import LoraConfig
from imaginefsl_jax.models.adapter import Adapter, AdapterConfig
from imaginefsl_jax.models.model_store import ADAPTER_KIND, About, StoredModel
from imaginefsl_jax.weights import Arrays

# The authors' code builds two towers, which the adapter's width tells apart.
_LARGE_CLIP, _LARGE_WIDTH = "timm/vit_large_patch14_clip_224.openai", 768
# Weights that have been through 16 bits differ by less than this, and any other CLIP by far more.
_SAME_TOWER = 5e-3
_LORA_DROPOUT = 0.1
# An even mix of the two classifiers, and the scale at which the authors' code reports it.
_EVEN_FUSION = {"finetune": (0.5, 100.0), "finetune_lora": (1.0, 1.0)}
_TELLTALES = ("adapter.blocks.0.norm1.weight", "linear.weight", "text_classifier.weight", "class_embedding")
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Imported(StoredModel):
    """`tower` is the files' own copy of CLIP, under their names, so that an export gives it back bit for bit."""

    stem: str
    tower: Arrays


def read_official(path: epath.Path, clip_source: str, precision: str, adapter_only: bool) -> StoredModel | None:
    """The model that the file is, or is one part of; None if it is not one of the authors' files."""
    state = _read_state(path)
    if not any(name in state for name in _TELLTALES):
        return None
    try:
        if "backbone.proj" in state:
            return _teacher(path, state, clip_source, precision)
        kind, stem = classifier_stem(path.name) or ("", "")
        info = official_info.read_info(path.parent / (stem + official_info.SUFFIX)) if kind else Info()
        if adapter_only and _TELLTALES[0] in state:
            arrays = to_ours(official.ADAPTER, state)
        elif kind:
            return _classifier(path, state, kind, stem, info, clip_source, precision, quiet=adapter_only)
        else:
            ends = "; or ".join(", ".join(files) for files in official.CLASSIFIER_FILES.values())
            raise UserError(
                f"{path} is one part of a classifier. Keep its files together, named with one stem and {ends}"
            )
        adapter = _adapter(arrays)
        clip = _clip(path, adapter, info, clip_source, precision)
        return _pretrained(clip, adapter, arrays)
    except (ValueError, KeyError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path}, or a file that goes with it, is not as the authors' code saves it: {cause}. Download them again."
        ) from error


def classifier_stem(name: str) -> tuple[str, str] | None:
    """The kind of classifier that a file with this name belongs to, and the start that its files share."""
    ends = {end: kind for kind, files in official.CLASSIFIER_FILES.items() for end in files}
    end = max((end for end in ends if name.endswith(end)), key=len, default=None)
    return (ends[end], name.removesuffix(end)) if end else None


def _read_state(path: epath.Path) -> Arrays:
    contents = read_torch(path)
    state = next((contents[key] for key in ("teacher", "model") if isinstance(contents.get(key), dict)), contents)
    return {str(name).removeprefix("module."): value for name, value in state.items() if isinstance(value, np.ndarray)}


def _teacher(path: epath.Path, state: Arrays, clip_source: str, precision: str) -> Imported:
    arrays = to_ours(official.TEACHER, state, official.TEACHER_EXEMPT)
    adapter = _adapter(arrays)
    clip = _clip(path, adapter, Info(), clip_source, precision)
    tower = weights.under("backbone.", state)
    _check_tower(path, to_ours(OPEN_CLIP_VISUAL, tower, ["mask_token"]), _base(clip), clip)
    return Imported(**vars(_pretrained(clip, adapter, arrays)), stem="", tower=tower)


def _pretrained(clip: Backbone, adapter: AdapterConfig, arrays: Arrays) -> StoredModel:
    # Described as in format 1, so that a fine-tuning run which began from this file in that format goes on.
    identity = {key: getattr(clip.identity, key) for key in ("id", "revision", "fingerprint")}
    description = {"format_version": 1, "kind": ADAPTER_KIND, "clip": identity, "adapter": dataclasses.asdict(adapter)}
    return StoredModel.from_description(description, arrays)


def _classifier(
    path: epath.Path, state: Arrays, kind: str, stem: str, info: Info, clip_source: str, precision: str, quiet: bool
) -> Imported:
    paths = {end: path.parent / (stem + end) for end in official.CLASSIFIER_FILES[kind]}
    if missing := [file.name for file in paths.values() if not file.exists()]:
        raise UserError(f"{path} is one part of a classifier. Put {' and '.join(missing)} beside it.")
    states = {end: state if file == path else _read_state(file) for end, file in paths.items()}
    arrays: Arrays = {}
    for end, rules in official.CLASSIFIER_FILES[kind].items():
        arrays |= to_ours(rules, states[end], official.CLASSIFIER_EXEMPT)
    adapter = _adapter(arrays)
    clip = _clip(path, adapter, info, clip_source, precision)
    settings: dict[str, Any] = {"adapter": adapter}
    if official.TOWER_FILE in states:
        settings["lora"] = _lora_settings(paths[official.TOWER_FILE], weights.under("tower.", arrays), clip)
        arrays = {name: array for name, array in arrays.items() if not name.startswith("tower.") or ".lora." in name}
    else:
        # Fusion normalises each classifier's logits, so no prediction depends on this scale.
        arrays["log_scale"] = np.float32(math.log(clip.scale) if info.temperature is None else info.temperature)
    weight, confidence = _EVEN_FUSION[kind]
    arrays["fusion"] = np.float32(weight if info.fusion_weight is None else info.fusion_weight)
    arrays["confidence"] = np.float32(confidence if info.confidence is None else info.confidence)

    rows, info_path = arrays["v.kernel"].shape[-1], path.parent / (stem + official_info.SUFFIX)
    classes = [str(row) for row in range(rows)] if info.classes is None else info.classes
    if len(classes) != rows:
        raise UserError(f"{info_path} gives {len(classes)} classes, but the classifier has {rows}. Correct the list.")
    if (arrays["v.kernel"].shape, arrays["vl.kernel"].shape) != ((4 * adapter.width, rows), (adapter.width, rows)):
        raise ValueError("its two classifiers do not fit its adapter and each other")
    guesses = {"classes": "the labels are row numbers", "fusion_weight": f"the fusion weight is {weight}"}
    assumed = [key for key in guesses if getattr(info, key) is None]
    if assumed and not quiet:
        _logger.warning(
            'The files do not hold %s, so %s. Write {"classes": "classes.txt", "fusion_weight": 0.4}, '
            "with this model's values, into %s.",
            " or ".join(assumed),
            " and ".join(guesses[key] for key in assumed),
            info_path,
        )
    names = tuple(info.names or readable_names(classes))
    preprocessing = info.preprocessing or Preprocessing(Framing(clip.config.size))  # as the authors' code crops
    about = About(clip.identity, (), preprocessing, tuple(classes), names, tuple(assumed))
    return Imported(kind, about, settings, arrays, stem, states.get(official.TOWER_FILE, {}))


def _adapter(arrays: Arrays) -> AdapterConfig:
    """Shapes do not show the number of heads, so only the paper's proportions can be read."""
    adapter = weights.under("adapter.", arrays)
    depth = sum(name.endswith("mixer.qkv.kernel") for name in adapter)
    config = AdapterConfig.for_width(len(adapter["stack.blocks.0.mixer_norm.scale"]), depth)
    weights.fill(nnx.eval_shape(lambda: Adapter(config, nnx.Rngs(0))), adapter)
    return config


def _clip(path: epath.Path, adapter: AdapterConfig, info: Info, source: str, precision: str) -> Backbone:
    if info.clip:
        clip = load_recorded(info.clip, source, precision, str(path))
    else:
        clip = load_clip(source or (_LARGE_CLIP if adapter.width == _LARGE_WIDTH else DEFAULT_CLIP), precision)
    if clip.config.output != adapter.width or not official.is_clip(clip.config):
        raise _another_clip(path, clip)
    return clip


def _lora_settings(path: epath.Path, tower: Arrays, clip: Backbone) -> LoraConfig:
    """The file lacks alpha, but its kernels are CLIP's plus alpha / rank times the product of its factors."""
    base = _base(clip)
    kernels = {name: array for name, array in tower.items() if ".lora." not in name}
    _check_shapes(path, kernels, base, clip)
    rank = len(tower["stack.blocks.0.mixer.out.lora.up"])
    products = {}
    for layer in (name.removesuffix(".kernel") for name in base if ".mixer." in name and name.endswith(".kernel")):
        down, up = tower[f"{layer}.lora.down"], tower[f"{layer}.lora.up"]
        pairs = zip(*(np.split(factor, down.shape[1] // rank, axis=1) for factor in (down, up)), strict=True)
        products[f"{layer}.kernel"] = np.concatenate([a @ b for a, b in pairs], axis=1)
    along = sum(np.sum((kernels[name] - base[name]) * product, dtype=float) for name, product in products.items())
    length = sum(np.sum(product * product, dtype=float) for product in products.values())
    alpha = float(f"{rank * along / length:.5g}") if length else float(rank)
    _check_tower(path, kernels | {n: kernels[n] - alpha / rank * p for n, p in products.items()}, base, clip)
    return LoraConfig(rank, alpha, _LORA_DROPOUT)


def _base(clip: Backbone) -> Arrays:
    """From the file, since the loaded tower may have been narrowed to 16 bits."""
    return {name: array.astype(np.float32, copy=False) for name, array in clip.image_arrays().items()}


def _check_shapes(path: epath.Path, tower: Mapping[str, Any], base: Mapping[str, Any], clip: Backbone) -> None:
    if {name: array.shape for name, array in tower.items()} != {name: array.shape for name, array in base.items()}:
        raise _another_clip(path, clip)


def _check_tower(path: epath.Path, tower: Mapping[str, Any], base: Mapping[str, Any], clip: Backbone) -> None:
    _check_shapes(path, tower, base, clip)
    if not all(np.linalg.norm(tower[n] - base[n]) <= _SAME_TOWER * np.linalg.norm(base[n]) for n in base):
        raise _another_clip(path, clip)


def _another_clip(path: epath.Path, clip: Backbone) -> UserError:
    return UserError(
        f"{path} was made with another CLIP than {clip.files.source}. Set clip to the one it was made with: "
        f"the authors used {DEFAULT_CLIP} and {_LARGE_CLIP}."
    )
