"""The `export` job: a model as files that run elsewhere."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.convert.timm_files import write_timm
from imaginefsl_jax.errors import UserError, check_choice, require
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.methods.registry import SAVED_KINDS
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.model_store import ADAPTER_KIND, StoredModel
from imaginefsl_jax.workflows.export.as_official import official_files
from imaginefsl_jax.workflows.export.as_onnx import GRAPH, agreement, onnx_files
from imaginefsl_jax.workflows.export.as_standalone import standalone_files
from imaginefsl_jax.workflows.export.as_torch import KINDS, torch_files
from imaginefsl_jax.workflows.export.as_transformers import transformers_files
from imaginefsl_jax.workflows.export.parts import PRECISION, Files
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.run_record import Input
from imaginefsl_jax.workflows.workdir import open_run

_logger = logging.getLogger(__name__)


def _timm_files(stored: StoredModel, config: ConfigDict) -> Files:
    return {"network.pth": partial(write_timm, stored=stored)}


# For each format, the kinds of model that it holds. The OFDB authors' files are timm's.
_FORMATS: dict[str, dict[str, Callable[[StoredModel, ConfigDict], Files]]] = {
    "torch": dict.fromkeys(KINDS, torch_files),
    "onnx": dict.fromkeys(KINDS, onnx_files),
    "timm": {networks.KIND: _timm_files},
    "official": {
        **dict.fromkeys((ADAPTER_KIND, "finetune", "finetune_lora"), official_files),
        networks.KIND: _timm_files,
    },
    "transformers": {"finetune_lora": transformers_files},
    "standalone": dict.fromkeys((*SAVED_KINDS, networks.KIND), standalone_files),
}


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    check_choice("format", config.format, _FORMATS)
    if config.format != "onnx" and (config.images or config.speed != "exact"):
        raise UserError("speed and images are settings of the ONNX graph. Add --config.format=onnx, or leave them out.")
    stored = open_model(config.model, clip=config.clip, precision=PRECISION)
    _check_kind(config, stored.kind)
    files = _FORMATS[config.format][stored.kind](stored, config)
    if any(name.endswith(".pth") for name in files):
        require("torch", "torch")
    images = find_images(config.images) if config.images else None
    inputs: dict[str, Input] = {"model": stored} | ({} if images is None else {"images": images})
    notes = {"clip": stored.description()["clip"]}
    with open_run(config, workdir, inputs, free=("clip", "towers"), notes=notes) as job:
        if job.results is None:  # Once it has finished, the user may edit its files.
            job.reserve(*files)
        for name, write in files.items():
            # Writes are atomic and the workdir belongs to this model, so a file that exists is whole and current.
            if not (job.path / name).exists():
                write(job.path / name)
                _logger.info("Wrote %s", job.path / name)
        if job.results is not None:
            return job.results
        results = {"format": config.format, "kind": stored.kind, "files": list(files)}
        if images is not None:
            results["agreement"] = agreement(job.path / GRAPH, stored, config, images)
        return job.finish(results)


def _check_kind(config: ConfigDict, kind: str) -> None:
    if kind in _FORMATS[config.format]:
        return
    if others := [f"--config.format={name}" for name, kinds in _FORMATS.items() if kind in kinds]:
        raise UserError(f"format={config.format} cannot hold {config.model} ({kind}). Use {' or '.join(others)}")
    raise UserError(f"No format holds {config.model} ({kind}). Export a model from instant, finetune or finetune_lora.")
