"""`format=torch`: a whole classifier, and the module that runs it without this package."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.tensor_names import MLP, OPEN_CLIP_IMAGE_ENDS, TIMM_BLOCK
from imaginefsl_jax.convert.single_file import single_file
from imaginefsl_jax.disk.files import write_atomic, write_json
from imaginefsl_jax.disk.name_table import Rule, linear, nest, norm, to_theirs
from imaginefsl_jax.layers.lora import merged_arrays
from imaginefsl_jax.methods.classifier import Classifier
from imaginefsl_jax.methods.imaginefsl import ImagineFsl, ImagineFslLora
from imaginefsl_jax.methods.instant.format_1_head import PENALTY_GAP, Format1Instant
from imaginefsl_jax.methods.instant.head import Instant, blocks_of
from imaginefsl_jax.methods.predictor import Predictor
from imaginefsl_jax.methods.zero_shot import ZeroShot
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.weights import Arrays
from imaginefsl_jax.workflows.export.parts import Files, paper_adapter, restored, write_safetensors

FORMAT_VERSION = 2
KINDS = [method.kind for method in (Instant, ImagineFsl, ImagineFslLora, ZeroShot, Format1Instant)]
_MODULE = "imaginefsl_torch.py"
_POOL = [Rule("probe", "probe"), *linear("qkv", "attn.qkv"), *linear("out", "attn.proj"), *norm("norm", "norm"), *MLP]
_TOWER = [
    *OPEN_CLIP_IMAGE_ENDS,
    Rule("embedding.bias", "conv1.bias"),
    Rule("registers", "registers"),
    *nest("stack.blocks.#.", "blocks.#.", TIMM_BLOCK),
    *nest("pool.", "pool.", _POOL),
]
_ADAPTER_HEAD = [
    *nest("adapter.stack.blocks.#.", "adapter.#.", TIMM_BLOCK),
    *linear("v", "v"),
    *linear("vl", "vl"),
    *(Rule(name, name) for name in ("log_scale", "fusion", "confidence")),
]


def torch_files(stored: StoredModel, config: ConfigDict) -> Files:
    description, tensors = described(restored(stored, config), stored, config.unknown_share)
    return {
        "classifier.safetensors": partial(write_safetensors, tensors=tensors),
        "classifier.json": partial(write_json, value=description),
        _MODULE: partial(write_atomic, contents=single_file(_MODULE)),
    }


def described(predictor: Predictor, stored: StoredModel, unknown_share: float) -> tuple[dict[str, Any], Arrays]:
    """What the module's `Classifier` is made of."""
    model = predictor.model
    settings, head = _head(model, stored)
    towers = {"tower.": model.tower}
    if isinstance(model, Instant):
        towers |= {f"more_towers.{number}.": tower for number, tower in enumerate(model.more_towers)}
    tensors = weights.prefixed("head.", head)
    for prefix, tower in towers.items():
        tensors |= weights.prefixed(prefix, to_theirs(_TOWER, merged_arrays(tower)))
    description = {"format_version": FORMAT_VERSION, "kind": stored.kind, "head": settings}
    description |= {key: stored.description()[key] for key in ("classes", "preprocessing")}
    description["towers"] = [
        dataclasses.asdict(tower.config) | {"levels": _levels(model, tower.config.depth)} for tower in towers.values()
    ]
    if familiarity := predictor.familiarity:
        known: Arrays = {name: np.asarray(getattr(familiarity, name)[...]) for name in ("shots", "labels", "signs")}
        known |= {
            "labels": known["labels"].astype(np.int64),
            "threshold": np.float32(familiarity.threshold(unknown_share)),
        }
        tensors |= weights.prefixed("familiarity.", known)
        description["shots"] = len(known["shots"])
    return description, tensors


def _levels(model: Classifier, depth: int) -> Sequence[int]:
    if isinstance(model, Instant):
        return blocks_of(depth)
    return model.blocks if isinstance(model, Format1Instant) else ()


def _head(model: Classifier, stored: StoredModel) -> tuple[dict[str, Any], Arrays]:
    arrays = weights.arrays(model, weights.LEARNED)
    if not isinstance(model, ImagineFsl):
        del arrays["fusion"]  # It has one branch.
        return {"penalty_gap": PENALTY_GAP} if isinstance(model, Format1Instant) else {}, arrays
    adapter = paper_adapter(stored)
    block = {key: getattr(adapter, key) for key in ("width", "heads", "head_width", "hidden")}
    arrays = {"log_scale": np.float32(math.log(model.scale))} | arrays
    settings = {"depth": adapter.depth, "block": block, "lora": isinstance(model, ImagineFslLora)}
    return settings, to_theirs(_ADAPTER_HEAD, arrays, exempt=[r"tower\..*\.lora\..*"])
