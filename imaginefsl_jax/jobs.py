"""Runs a job by the name of its config, as the command line does."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.config import checked, load_config
from imaginefsl_jax.devices import process
from imaginefsl_jax.errors import check_choice

# The module under `workflows` that runs each config's `job`. Workdirs record the keys, so those never change.
WORKFLOWS = {
    "quickstart": "quickstart",
    "synthesize": "synthesize",
    "pack": "pack",
    "homdino": "pretrain_adapter",
    "few_shot": "few_shot.fit",
    "table": "few_shot.table",
    "evaluate": "evaluate",
    "predict": "predict",
    "suggest": "suggest",
    "figures": "figures",
    "export": "export.job",
    "ofdb_generate": "ofdb.generate",
    "ofdb_pretrain": "ofdb.pretrain",
    "ofdb_finetune": "ofdb.finetune",
    "ofdb_prune": "ofdb.prune",
}


def run(
    config: str | os.PathLike | ConfigDict,
    overrides: Mapping[str, Any] | None = None,
    workdir: str | os.PathLike | None = None,
) -> dict[str, Any]:
    """Runs a job and returns its results, with the path of its folder under `workdir`.

    For example: `run("homdino", {"data.root": "base_set/", "steps": 1000})`. A `ConfigDict` is left unchanged.
    """
    if not isinstance(config, ConfigDict):
        config = load_config(os.fspath(config))
    check_choice("job", config.get("job", ""), WORKFLOWS)
    config = checked(config, overrides)
    process.set_up()
    with process.root_logger_kept():
        workflow = importlib.import_module(f"imaginefsl_jax.workflows.{WORKFLOWS[config.job]}")
        return workflow.run(config, os.fspath(workdir) if workdir else None)
