"""`format=official`: the files that the code of ImagineFSL's authors reads."""

import logging
from functools import partial

import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
from imaginefsl_jax.backbones.loading import load_recorded
from imaginefsl_jax.backbones.tensor_names import OPEN_CLIP_VISUAL
from imaginefsl_jax.convert import official, official_info
from imaginefsl_jax.convert.official_files import Imported
from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.disk.name_table import to_theirs
from imaginefsl_jax.disk.torch_files import write_torch
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.layers.lora import LoraConfig, merged_arrays
from imaginefsl_jax.models.model_store import ADAPTER_KIND, StoredModel
from imaginefsl_jax.weights import Arrays
from imaginefsl_jax.workflows.export.parts import PRECISION, Files, paper_adapter, restored

_logger = logging.getLogger(__name__)


def official_files(stored: StoredModel, config: ConfigDict) -> Files:
    paper_adapter(stored)
    about, is_teacher = stored.about, stored.kind == ADAPTER_KIND
    assert about.clip is not None
    tower = (
        load_recorded(about.clip, config.clip, PRECISION).image if is_teacher else restored(stored, config).model.tower
    )
    built_in = ("activation", "mean", "std", "epsilon")
    if not official.is_clip(tower.config) or any(
        getattr(tower.config, key) != getattr(ImageTowerConfig, key) for key in built_in
    ):
        raise UserError(
            f"The authors' code has the layers, activation and pixel statistics of OpenAI's CLIP built in, and "
            f"{about.clip.id} has others. Export a classifier with --config.format=torch instead."
        )
    if about.preprocessing and about.preprocessing.framing.keeps != Framing.keeps:
        _logger.warning("This model sees whole pictures, and the authors' code cuts out their centres.")
    return (_teacher if is_teacher else _classifier)(stored, merged_arrays(tower))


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
    classes = stored.about.classes
    order = list(range(len(classes)))
    if stored.about.assumed is None:
        order.sort(key=classes.__getitem__)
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
    about, arrays = stored.about, stored.arrays
    assumed = about.assumed or ()
    classes, names = (
        None if "classes" in assumed else [texts[row] for row in order] for texts in (about.classes, about.names)
    )
    return official_info.Info(
        classes=classes,
        names=names,
        fusion_weight=None if "fusion_weight" in assumed else float(arrays["fusion"]),
        confidence=float(arrays["confidence"]),
        temperature=float(arrays["log_scale"]) if "log_scale" in arrays else None,
        lora_rank=stored.setting("lora", LoraConfig).rank if "lora" in stored.settings else None,
        clip=about.clip,
        preprocessing=about.preprocessing,
    )
