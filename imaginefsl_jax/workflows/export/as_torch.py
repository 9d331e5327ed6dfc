"""`format=torch`: a whole classifier, and the module that runs it without this package."""

import math
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.tensor_names import OPEN_CLIP_IMAGE_ENDS
from imaginefsl_jax.convert.official import BLOCK
from imaginefsl_jax.disk.files import write_atomic, write_json
from imaginefsl_jax.disk.name_table import Rule, linear, nest, to_theirs
from imaginefsl_jax.methods.classifier import CLIP_SCALE
from imaginefsl_jax.methods.instant_solver import PENALTY_GAP
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.weights import Arrays
from imaginefsl_jax.workflows.export.parts import Files, merged_tower, paper_adapter, write_safetensors

FORMAT_VERSION = 1
_MODULE = "imaginefsl_torch.py"
_TOWER = [*OPEN_CLIP_IMAGE_ENDS, *nest("stack.blocks.#.", "blocks.#.", BLOCK)]
_ADAPTER_HEAD = [
    *nest("adapter.stack.blocks.#.", "adapter.#.", BLOCK),
    *linear("v", "v"),
    *linear("vl", "vl"),
    *(Rule(name, name) for name in ("log_scale", "fusion", "confidence")),
]
_INSTANT_HEAD = [
    Rule(name, name)
    for name in ("centre", "spread", "moment_kernel", "text", "slopes", "bias", "penalty", "confidence")
]


def torch_files(stored: StoredModel, clip_source: str) -> Files:
    settings, head = _instant_head(stored) if stored.kind == "instant" else _adapter_head(stored)
    _, tower = merged_tower(stored, clip_source)
    tensors = weights.prefixed("tower.", to_theirs(_TOWER, tower)) | weights.prefixed("head.", head)
    description = {"format_version": FORMAT_VERSION, "kind": stored.kind, "head": settings}
    description |= {key: stored.spec[key] for key in ("classes", "preprocessing", "tower")}
    return {
        "classifier.safetensors": partial(write_safetensors, tensors=tensors),
        "classifier.json": partial(write_json, value=description),
        _MODULE: partial(write_atomic, contents=files("imaginefsl_jax.convert").joinpath(_MODULE).read_bytes()),
    }


def _instant_head(stored: StoredModel) -> tuple[dict[str, Any], Arrays]:
    settings = {"levels": stored.spec["settings"]["blocks"], "penalty_gap": PENALTY_GAP}
    return settings, to_theirs(_INSTANT_HEAD, stored.arrays, exempt=["fusion"])  # It has one branch.


def _adapter_head(stored: StoredModel) -> tuple[dict[str, Any], Arrays]:
    adapter = paper_adapter(stored)
    block = {key: getattr(adapter, key) for key in ("width", "heads", "head_width", "hidden")}
    arrays = {"log_scale": np.float32(math.log(CLIP_SCALE))} | stored.arrays
    settings = {"depth": adapter.depth, "block": block, "lora": stored.kind == "finetune_lora"}
    return settings, to_theirs(_ADAPTER_HEAD, arrays, exempt=[r"tower\..*\.lora\..*"])
