"""`format=official`: the files that the code of ImagineFSL's authors reads."""

from functools import partial

import numpy as np

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
from imaginefsl_jax.backbones.tensor_names import OPEN_CLIP_VISUAL
from imaginefsl_jax.convert import official, official_info
from imaginefsl_jax.convert.official_files import ADAPTER_KIND, Imported
from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.disk.name_table import to_theirs
from imaginefsl_jax.disk.torch_files import write_torch
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.weights import Arrays
from imaginefsl_jax.workflows.export.parts import Files, merged_tower, paper_adapter


def official_files(stored: StoredModel, clip_source: str) -> Files:
    paper_adapter(stored)
    clip, tower = merged_tower(stored, clip_source)
    if any(getattr(clip.config, key) != getattr(ImageTowerConfig, key) for key in ("activation", "mean", "std")):
        raise UserError(
            f"The authors' code has OpenAI's activation and pixel statistics built in, and {clip.files.source} has "
            "others. Export a classifier with --config.format=torch instead."
        )
    return _teacher(stored, tower) if stored.kind == ADAPTER_KIND else _classifier(stored, tower)


def _teacher(stored: StoredModel, tower: Arrays) -> Files:
    try:
        state = to_theirs(official.TEACHER, {"mask_token": np.zeros_like(tower["cls_token"])} | stored.arrays)
    except ValueError as error:
        raise UserError(f"The authors' file holds a HoM-DINO teacher only ({error}). Give a homdino run.") from error
    for name in [name for name in state if name.endswith(".weight_v")]:
        state[name.removesuffix("_v") + "_g"] = np.ones((len(state[name]), 1), np.float32)
    backbone = stored.tower if isinstance(stored, Imported) else to_theirs(OPEN_CLIP_VISUAL, tower)
    contents = {"teacher": weights.prefixed("backbone.", backbone) | state, "text_adapter": None}
    return {"teacher_checkpoint.pth": partial(write_torch, contents=contents)}


def _classifier(stored: StoredModel, tower: Arrays) -> Files:
    # Their code labels by sorted folder names. A model that came from their files has its rows in that order already.
    classes = stored.spec["classes"]
    order = (
        list(range(len(classes))) if "assumed" in stored.spec else sorted(range(len(classes)), key=classes.__getitem__)
    )
    rows = {name: array[..., order] for name, array in stored.arrays.items() if name.startswith(("v.", "vl."))}
    arrays = stored.arrays | rows | weights.prefixed("tower.", tower)
    states = {}
    for end, rules in official.CLASSIFIER_FILES[stored.kind].items():
        part = rules[0].ours.partition(".")[0] + "."
        states[end] = to_theirs(rules, {name: array for name, array in arrays.items() if name.startswith(part)})
    if official.TOWER_FILE not in states:
        states["_text.pth"]["bias"] = np.zeros(len(classes), np.float32)
    elif isinstance(stored, Imported):
        states[official.TOWER_FILE] = stored.tower
    else:
        states[official.TOWER_FILE]["mask_token"] = np.zeros_like(tower["cls_token"])[None]
    stem = stored.stem if isinstance(stored, Imported) else "classifier"
    files: Files = {stem + end: partial(write_torch, contents=state) for end, state in states.items()}
    return files | {stem + official_info.SUFFIX: partial(write_json, value=_info(stored, order).to_json())}


def _info(stored: StoredModel, order: list[int]) -> official_info.Info:
    spec, arrays = stored.spec, stored.arrays
    assumed = spec.get("assumed", ())
    classes, names = (
        None if "classes" in assumed else [spec[key][row] for row in order] for key in ("classes", "names")
    )
    return official_info.Info(
        classes=classes,
        names=names,
        fusion_weight=None if "fusion_weight" in assumed else float(arrays["fusion"]),
        confidence=float(arrays["confidence"]),
        temperature=float(arrays["log_scale"]) if "log_scale" in arrays else None,
        lora_rank=spec["settings"].get("lora", {}).get("rank"),
        clip=spec["clip"],
    )
