"""The `table` job: a few-shot method over sets, shots and seeds, beside the paper's figures."""

import itertools
import json
import logging
import shlex
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.config import load_config
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.disk.resources import asset
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.inference import KeptFeatures
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS, by_alias
from imaginefsl_jax.workflows.few_shot import fit
from imaginefsl_jax.workflows.workdir import open_run

_BENCHMARK = {name for name, known in KNOWN_SETS.items() if not known.test_only}
_TITLES = {"finetune": "ImagineFSL", "finetune_lora": "ImagineFSL-LoRA"}
_logger = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    accuracy: float
    zero_shot: float
    seconds: float


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    if not (config.data.root and config.shots and config.seeds):
        raise UserError("Set data.root to the folder that holds the sets, and give at least one of shots and of seeds.")
    sets = _sets(config)
    names = {folder: open_dataset(root).name for folder, root in sets.items()}
    cells = {
        (folder, shots, seed): _cell_config(config, folder, sets[folder], shots, seed)
        for folder, shots, seed in itertools.product(sets, config.shots, config.seeds)
    }
    method = next(iter(cells.values()))
    # Each cell is a run of its own, so a table can grow by more sets, shots or seeds.
    with open_run(config, workdir, free=("shots", "seeds", "data.sets")) as job:
        outcomes: dict[str, dict[int, list[_Outcome]]] = {}
        for (folder, shots, seed), cell in cells.items():
            if folder not in outcomes:
                kept = KeptFeatures()
            _logger.info("%s, %d shots, seed %d", folder, shots, seed)
            results = fit.run(cell, str(job.path / folder / f"shots{shots}-seed{seed}"), kept)
            if results["accuracy"] is None:
                raise UserError(f"{sets[folder]} has no pictures left to test on at {shots} shots. Add a test split.")
            for label, outcome in _outcomes(folder, results, method.base_to_new).items():
                outcomes.setdefault(label, {}).setdefault(shots, []).append(outcome)
        rows = _rows(outcomes, names, method)
        table = _markdown(rows, config.shots)
        if hosts.is_leader():
            write_atomic(job.path / "table.md", table)
            print(table)
        return job.finish({"rows": rows})


def _sets(config: ConfigDict) -> dict[str, str]:
    """The root of each set, by its folder's name."""
    root = epath.Path(config.data.root)
    folders = list(config.data.sets)
    if not folders and root.is_dir():
        found = {path.name: by_alias(path.name) for path in root.iterdir() if path.is_dir()}
        folders = sorted(name for name, known in found.items() if known and not known.test_only)
    return {folder: str(root / folder) for folder in folders} or {
        root.name.replace(":", "_") or "set": config.data.root
    }


def _cell_config(config: ConfigDict, folder: str, root: str, shots: int, seed: int) -> ConfigDict:
    try:
        options = dict(word.split("=", 1) for word in shlex.split(config.options))
    except ValueError as error:
        raise UserError(
            f'options must be KEY=VALUE words, as in "steps=100 clip=ID", not {config.options!r}.'
        ) from error
    options = {key: value.replace("{set}", folder) for key, value in options.items()}
    cell = load_config(config.method, options | {"data.root": root, "data.shots": shots, "seed": seed})
    if cell.job != "few_shot":
        raise UserError(f"{config.method} is not a few-shot method. Use instant, finetune or finetune_lora.")
    return cell


def _outcomes(folder: str, results: Mapping[str, Any], base_to_new: bool) -> dict[str, _Outcome]:
    """What a run adds to its set's row, and to the row of each of its targets."""
    accuracy, zero_shot, seconds = (results[key] for key in ("accuracy", "zero_shot_accuracy", "seconds"))
    if base_to_new:
        accuracy = results["harmonic_mean"]
        zero_shot = statistics.harmonic_mean([zero_shot, results["new_zero_shot_accuracy"]])
    return {folder: _Outcome(accuracy, zero_shot, seconds)} | {
        f"{folder} -> {epath.Path(root).name}": _Outcome(target["accuracy"], target["zero_shot_accuracy"], seconds)
        for root, target in results.get("targets", {}).items()
    }


def _rows(outcomes: Mapping[str, Mapping[int, Any]], names: Mapping[str, str], method: ConfigDict) -> list[dict]:
    """`outcomes` has, for each row and number of shots, an `_Outcome` for each seed."""
    if len(names) > 1:
        by_set = [outcomes[folder] for folder in names]
        mean = {shots: np.mean([by_shots[shots] for by_shots in by_set], axis=0) for shots in by_set[0]}
        outcomes = {**outcomes, "mean": mean}
        names = {**names, "mean": "mean of 11" if set(names.values()) == _BENCHMARK else ""}
    # A method that the paper does not have is shown beside ImagineFSL, under that name.
    theirs = "finetune_lora" if method.method == "finetune_lora" or method.base_to_new else "finetune"
    published = json.loads(asset("published.json").read_bytes())[theirs]
    rows = []
    for label, by_shots in outcomes.items():
        paper = published.get(names.get(label), {})
        paper = {"16": paper.get("base_to_new")} if method.base_to_new else paper
        cells = {str(shots): _cell(by_seed) | {"paper": paper.get(str(shots))} for shots, by_seed in by_shots.items()}
        _, zero_shot, seconds = np.mean(list(by_shots.values()), axis=(0, 1)).tolist()
        rows.append(
            {"set": label, "zero_shot": zero_shot, "shots": cells, "seconds": seconds, "paper": _TITLES[theirs]}
        )
    return rows


def _cell(by_seed: Sequence[_Outcome]) -> dict[str, float | None]:
    accuracies = np.array(by_seed)[:, 0]
    return {"mean": float(accuracies.mean()), "std": float(accuracies.std(ddof=1)) if len(by_seed) > 1 else None}


def _markdown(rows: list[dict[str, Any]], shots: tuple[int, ...]) -> str:
    def cell(value: Mapping[str, Any]) -> str:
        spread = "" if value["std"] is None else f" ± {value['std']:.1f}"
        return f"{value['mean']:.1f}{spread}" + ("" if value["paper"] is None else f" (paper {value['paper']})")

    lines = [["set", "zero-shot", *(f"{k}-shot" for k in shots), "seconds a run"]]
    for row in rows:
        lines.append(
            [row["set"], f"{row['zero_shot']:.1f}", *map(cell, row["shots"].values()), f"{row['seconds']:.0f}"]
        )
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    lines.insert(1, ["-" * width for width in widths])
    table = "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)
    return f"{table}\nPaper: {rows[0]['paper']} with ViT-B/16, pretraining and generated images.\n"
