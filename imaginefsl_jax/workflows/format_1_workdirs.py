"""What release 0.1.0 wrote in a workdir, of which it kept no list. New outputs never join these tables."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from etils import epath

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.workflows.ownership import MODEL, RESULTS, WHOLE, digest

_TRAINING = ("checkpoints", "tensorboard", "metrics.jsonl", "parameters.txt")
_WHILE_RUNNING = {
    "few_shot": (*_TRAINING, "search", "shots.csv"),
    "quickstart": (*_TRAINING, "search", "shots.csv", "digits", "pretrain"),
    "homdino": _TRAINING,
    "ofdb_pretrain": (*_TRAINING, "categories.json"),
    "ofdb_finetune": _TRAINING,
    "ofdb_generate": ("manifest.json", "images"),
    "pack": ("shards",),
    "export": ("classifier.safetensors", "classifier.json", "imaginefsl_torch.py", "clip"),
}
# Until the run has finished, a file with one of these names is more likely the user's.
_AT_THE_END = {
    **dict.fromkeys(("few_shot", "quickstart", "evaluate"), ("report.html",)),
    "predict": ("predictions.csv",),
    "table": ("table.md",),
    "pack": ("pack.json",),
    "ofdb_generate": ("contact_sheet.png",),
    "ofdb_prune": ("el2n.csv", "manifest.json"),
    "figures": tuple(f"{name}.{end}" for name in ("attention", "features", "shots") for end in ("png", "pdf", "svg")),
}
_WITH_A_MODEL = ("few_shot", "quickstart", "homdino", "ofdb_pretrain", "ofdb_finetune")
# A file that is this much newer than results.json has been edited.
_EDITED_AFTER_SECONDS = 60


def written_by_format_1(path: epath.Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The list of its own files that the run would have kept."""
    job, finished = settings.get("job", ""), (path / RESULTS).exists()
    names = [RESULTS, *_WHILE_RUNNING.get(job, ()), *(_AT_THE_END.get(job, ()) if finished else ())]
    if job == "table":
        names += [cell.parent.name for cell in path.glob("*/shots*-seed*")]
    if job == "export" and finished:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            names += [name.partition("/")[0] for name in json.loads((path / RESULTS).read_bytes())["files"]]
    written: dict[str, Any] = {}
    for name in names:
        if (file := path / name).is_dir() or (name == "metrics.jsonl" and file.exists()):
            written[name] = WHOLE
        elif file.exists():
            edited = finished and file.stat().mtime > (path / RESULTS).stat().mtime + _EDITED_AFTER_SECONDS
            written[name] = [] if edited else [digest(file)]
    if job in _WITH_A_MODEL:
        files = {f"{MODEL}/{name}": path / MODEL / name for name in ("model.json", "weights.safetensors")}
        is_whole = all(file.exists() for file in files.values())
        is_foreign = is_whole and not _is_sound(path, settings.get("method") if job == "few_shot" else None)
        written |= {key: [digest(file)] if file.exists() and not is_foreign else [] for key, file in files.items()}
    return written


def _is_sound(path: epath.Path, kind: str | None) -> bool:
    try:
        return kind in (None, load_model(path / MODEL).kind.removesuffix("_format_1"))
    except UserError:
        return False
