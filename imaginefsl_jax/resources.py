"""Finds `configs/` and `data/`, which a wheel carries inside the package and a checkout has beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

CONFIGS = _ROOT / "configs"


def asset(*parts: str) -> Path:
    return _ROOT.joinpath("data", *parts)
