"""Recognises what this package wrote, so that it is never read as a user's pictures or labels."""

import json
from collections.abc import Collection

from imaginefsl_jax.inputs import storage

RECORDS = ("config.json", "model.json")
# What a job leaves in its workdir that could be taken for labels or for a class.
TABLES = ("predictions.csv", "held_out.csv", "suggestions.csv")
FOLDERS = ("sorted", "shards", "model", "checkpoints")


def is_workdir(folder: str, files: Collection[str]) -> bool:
    return "config.json" in files and _has_keys(storage.join(folder, "config.json"), "format_version", "settings")


def is_workdir_or_model(folder: str, files: Collection[str]) -> bool:
    return is_workdir(folder, files) or (
        "model.json" in files and _has_keys(storage.join(folder, "model.json"), "format_version", "kind")
    )


def _has_keys(path: str, *keys: str) -> bool:
    try:
        record = json.loads(storage.read_bytes(path))
    except (OSError, ValueError):
        return False
    return isinstance(record, dict) and all(key in record for key in keys)
