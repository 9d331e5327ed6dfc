"""Runs a job by the name of its config, as the command line does."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax import process
from imaginefsl_jax.config import load_config


def run(
    config: str | ConfigDict, overrides: Mapping[str, Any] | None = None, workdir: str | os.PathLike | None = None
) -> dict[str, Any]:
    """Runs a job and returns its results, with the path of its folder under `workdir`.

    For example: `run("homdino", {"data.root": "base_set/", "steps": 1000})`.
    """
    if isinstance(config, str):
        config = load_config(config, overrides)
    process.set_up()
    workflow = importlib.import_module(f"imaginefsl_jax.workflows.{config.job}")
    return workflow.run(config, os.fspath(workdir) if workdir else None)
