"""The `table` job: a few-shot method over sets, shots and seeds, beside the paper's figures."""

import itertools
import json
import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.config import checked, load_config, option_words
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.disk.resources import asset
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS, by_alias
from imaginefsl_jax.workflows.few_shot import fit
from imaginefsl_jax.workflows.reports.table_text import BASE_TO_NEW, K_SHOTS, table_text
from imaginefsl_jax.workflows.run_record import read_record
from imaginefsl_jax.workflows.workdir import open_run

_BENCHMARK = {name for name, known in KNOWN_SETS.items() if not known.test_only}
_TITLES = {"finetune": "ImagineFSL", "finetune_lora": "ImagineFSL-LoRA"}
_logger = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    accuracy: float
    zero_shot: float | None  # Towers that read pictures alone have none. In an array it is NaN.
    seconds: float
    test_pictures: int


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    if not (config.data.root and config.shots and config.seeds):
        raise UserError("Set data.root to the folder that holds the sets, and give at least one of shots and of seeds.")
    if any(len(set(values)) < len(values) for values in (config.shots, config.seeds)):
        raise UserError("shots and seeds may not list a value twice.")
    sets = _sets(config)
    cells = {
        (folder, shots, seed): _cell_config(config, folder, sets[folder], shots, seed)
        for folder, shots, seed in itertools.product(sets, config.shots, config.seeds)
    }
    names = {folder: open_dataset(root, label_column=config.data.label_column).name for folder, root in sets.items()}
    method = next(iter(cells.values()))
    # Each cell is a run of its own, so a table can grow by more sets, shots or seeds.
    with open_run(config, workdir, free=("shots", "seeds", "data.sets")) as job:
        job.reserve("table.md", *sets)
        outcomes: dict[str, dict[int, list[_Outcome]]] = {}
        for (folder, shots, seed), cell in cells.items():
            _logger.info("%s, %d shots, seed %d", folder, shots, seed)
            results = fit.run(cell, str(job.path / folder / f"shots{shots}-seed{seed}"))
            if results["accuracy"] is None:
                raise UserError(f"{sets[folder]} has no pictures left to test on at {shots} shots. Add a test split.")
            for label, outcome in _outcomes(folder, results, method.base_to_new).items():
                outcomes.setdefault(label, {}).setdefault(shots, []).append(outcome)
        rows = _rows(outcomes, names, method)
        protocol = _protocol(method, config.seeds, _tower(results["workdir"]))
        table = table_text(rows, config.shots, protocol)
        if hosts.is_leader():
            write_atomic(job.path / "table.md", table)
            print(table)
        return job.finish({"rows": rows, "protocol": protocol})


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
    options = {key: value.replace("{set}", folder) for key, value in option_words(config.options).items()}
    if "data.shots" in options:
        raise UserError("A table sets data.shots for each cell. List them instead: --config.shots=1,4,16")
    if config.data.label_column:
        options["data.label_column"] = config.data.label_column
    cell = load_config(config.method)
    if cell.job != "few_shot":
        raise UserError(f"{config.method} is not a few-shot method. Use instant, finetune or finetune_lora.")
    return checked(cell, options | {"data.root": root, "data.shots": shots, "seed": seed})


def _outcomes(folder: str, results: Mapping[str, Any], base_to_new: bool) -> dict[str, _Outcome]:
    """What a run adds to its set's row, and to the row of each of its targets."""
    accuracy, zero_shot, seconds = (results[key] for key in ("accuracy", "zero_shot_accuracy", "seconds"))
    if base_to_new:
        accuracy = results["harmonic_mean"]
        zero_shot = statistics.harmonic_mean([zero_shot, results["new_zero_shot_accuracy"]])
    return {folder: _Outcome(accuracy, zero_shot, seconds, results["num_test"])} | {
        f"{folder} -> {epath.Path(root).name}": _Outcome(
            target["accuracy"], target["zero_shot_accuracy"], seconds, target["num_test"]
        )
        for root, target in results.get("targets", {}).items()
    }


def _rows(outcomes: Mapping[str, Mapping[int, Any]], names: Mapping[str, str], method: ConfigDict) -> list[dict]:
    """`outcomes` has, for each row and number of shots, an `_Outcome` for each seed."""
    if len(names) > 1:
        by_set = [outcomes[folder] for folder in names]
        mean = {shots: np.array([by_shots[shots] for by_shots in by_set], float).mean(0) for shots in by_set[0]}
        outcomes = {**outcomes, "mean": mean}
        names = {**names, "mean": "mean of 11" if set(names.values()) == _BENCHMARK else ""}
    # A method that the paper does not have is shown beside ImagineFSL, under that name.
    theirs = "finetune_lora" if method.method == "finetune_lora" or method.base_to_new else "finetune"
    published = json.loads(asset("published.json").read_bytes())
    rows = []
    for label, by_shots in outcomes.items():
        paper = published[theirs].get(names.get(label), {})
        paper = {"16": paper.get("base_to_new")} if method.base_to_new else paper
        cells = {str(shots): _cell(by_seed) | {"paper": paper.get(str(shots))} for shots, by_seed in by_shots.items()}
        every = np.array(list(by_shots.values()), float)
        _, zero_shot, seconds, _ = every.mean(axis=(0, 1)).tolist()
        zero_shot = None if math.isnan(zero_shot) else zero_shot
        row = {"set": label, "zero_shot": zero_shot, "shots": cells, "seconds": seconds, "paper": _TITLES[theirs]}
        # Without a test split, the pictures that are left over serve as one, so their number follows the shots.
        counts = [] if label == "mean" and len(names) > 1 else sorted(set(every[..., 3].astype(int).ravel().tolist()))
        # The paper does not say how many test pictures its base classes have.
        whole = None if method.base_to_new else published["test_pictures"].get(names.get(label))
        rows.append(row | {"test_pictures": counts, "paper_test_pictures": whole})
    return rows


def _cell(by_seed: Sequence[_Outcome]) -> dict[str, float | None]:
    accuracies = np.array(by_seed, float)[:, 0]
    return {"mean": float(accuracies.mean()), "std": float(accuracies.std(ddof=1)) if len(by_seed) > 1 else None}


def _tower(cell_workdir: str) -> str:
    """The frozen models that the cells ran on."""
    record = hosts.on_leader(lambda: read_record(cell_workdir))
    return " and ".join(identity["id"] for identity in (record["clip"], *record.get("towers", ())) if identity)


def _protocol(method: ConfigDict, seeds: Sequence[int], tower: str) -> dict[str, Any]:
    """How the cells were measured, so that a reader can tell whether the paper's figures are comparable."""
    return {
        "name": BASE_TO_NEW if method.base_to_new else K_SHOTS,
        "method": method.name,
        "tower": tower,
        "seeds": list(seeds),
        "validation_shots": method.data.val_shots,
        "pretrained": bool(method.get("pretrained")),
        "generated_pictures": bool(method.data.synthetic),
        "search": "search" in method and bool(method.search.enabled),
    }
