"""The `table` job: a few-shot method over sets, shots and seeds, beside the paper's figures."""

import itertools
import json
import logging
import shlex
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.config import load_config
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.files import write_atomic
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS, by_alias
from imaginefsl_jax.resources import asset
from imaginefsl_jax.training.workdir import open_run
from imaginefsl_jax.workflows.few_shot import fit

_BENCHMARK = {name for name, known in KNOWN_SETS.items() if not known.test_only}
_TITLES = {"finetune": "ImagineFSL", "finetune_lora": "ImagineFSL-LoRA"}
_logger = logging.getLogger(__name__)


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
    key = "harmonic_mean" if method.base_to_new else "accuracy"
    # Each cell is a run of its own, so a table can grow by more sets, shots or seeds.
    with open_run(config, workdir, free=("shots", "seeds", "data.sets")) as job:
        runs: dict[str, dict[int, list[dict[str, Any]]]] = {}
        for (folder, shots, seed), cell in cells.items():
            _logger.info("%s, %d shots, seed %d", folder, shots, seed)
            results = fit.run(cell, str(job.path / folder / f"shots{shots}-seed{seed}"))
            if results[key] is None:
                raise UserError(f"{sets[folder]} has no pictures left to test on at {shots} shots. Add a test split.")
            runs.setdefault(folder, {}).setdefault(shots, []).append(results)
        rows = _rows(runs, names, key, method)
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


def _rows(runs: Mapping[str, Mapping[int, list]], names: Mapping[str, str], key: str, method: ConfigDict) -> list[dict]:
    published = json.loads(asset("published.json").read_bytes())
    # A method that the paper does not have is shown beside ImagineFSL, under that name.
    theirs = "finetune_lora" if method.method == "finetune_lora" or method.base_to_new else "finetune"
    paper = published[theirs]

    def row(label: str, name: str, values: Mapping[int, Any], zero_shot: float, seconds: float) -> dict[str, Any]:
        cells = {}
        for shots, by_seed in values.items():
            column = "base_to_new" if method.base_to_new and shots == 16 else "" if method.base_to_new else str(shots)
            spread = float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else None
            cells[str(shots)] = {
                "mean": float(np.mean(by_seed)),
                "std": spread,
                "paper": paper.get(name, {}).get(column),
            }
        return {"set": label, "zero_shot": zero_shot, "shots": cells, "seconds": seconds, "paper": _TITLES[theirs]}

    def collect(folders: list[str], label: str, name: str, value: Any, zero_shot: Any) -> dict[str, Any]:
        """A row of the mean over `folders`, with its spread over seeds."""
        every = [results for folder in folders for by_seed in runs[folder].values() for results in by_seed]
        values = {k: np.mean([list(map(value, runs[folder][k])) for folder in folders], 0) for k in runs[folders[0]]}
        means = (float(np.mean([get(results) for results in every])) for get in (zero_shot, lambda r: r["seconds"]))
        return row(label, name, values, *means)

    def zero_shot(results: Mapping[str, Any]) -> float:
        base = results["zero_shot_accuracy"]
        return statistics.harmonic_mean([base, results["new_zero_shot_accuracy"]]) if method.base_to_new else base

    rows = []
    for folder in runs:
        rows.append(collect([folder], folder, names[folder], lambda results: results[key], zero_shot))
        for root in next(iter(runs[folder].values()))[0].get("targets", {}):
            getters = (lambda r, k=k, root=root: r["targets"][root][k] for k in ("accuracy", "zero_shot_accuracy"))
            rows.append(collect([folder], f"{folder} -> {epath.Path(root).name}", "", *getters))
    if len(runs) > 1:
        whole = "mean of 11" if set(names.values()) == _BENCHMARK else ""
        rows.append(collect(list(runs), "mean", whole, lambda results: results[key], zero_shot))
    return rows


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
