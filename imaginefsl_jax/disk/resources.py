"""Finds the user's cache, and `configs/` and `data/`, which a wheel has inside the package and a checkout beside it."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

CONFIGS = _ROOT / "configs"


def asset(*parts: str) -> Path:
    return _ROOT.joinpath("data", *parts)


def cache(*parts: str) -> Path:
    """A place for what can be computed again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "imaginefsl_jax", *parts)
