"""Finds a CLIP checkpoint's files, on disk or on Hugging Face."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path

from imaginefsl_jax.errors import UserError

# In order of preference. The last two need PyTorch.
_WEIGHTS = ("open_clip_model.safetensors", "model.safetensors", "open_clip_pytorch_model.bin", "pytorch_model.bin")
_SMALL_FILES = (
    "open_clip_config.json",
    "config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
)
_HUB_TIMEOUT_SECONDS = 8


@dataclasses.dataclass(frozen=True)
class ClipFiles:
    """`weights` has its config and tokenizer beside it. `source` is a hub id or an absolute path."""

    source: str
    revision: str | None
    weights: Path


def find_clip(source: str, revision: str | None = None) -> ClipFiles:
    path = Path(source).expanduser().absolute()
    if path.is_file():
        return ClipFiles(str(path), None, path)
    if source and path.is_dir():
        return ClipFiles(str(path), None, path / _weights_among({file.name for file in path.iterdir()}, source))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise UserError(
            f"clip is {source!r}, which is no folder, file or Hugging Face id (owner/name). Check the path."
        )
    weights = _cached(source, revision) or _download(source, revision)
    return ClipFiles(source, weights.parent.name, weights)


def _weights_among(names: Collection[str], source: str) -> str:
    for name in _WEIGHTS:
        if name in names:
            return name
    raise UserError(f"{source} holds no CLIP weights. Set clip to a model with one of: {', '.join(_WEIGHTS)}.")


def _cached(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name in _WEIGHTS:
        found = try_to_load_from_cache(repository, name, revision=revision)
        # Another library may have fetched the weights alone.
        if isinstance(found, str) and (folder := Path(found).parent):
            config = "open_clip_config.json" if name.startswith("open_clip") else "config.json"
            complete = (folder / config).exists() and any(
                (folder / f).exists() for f in ("tokenizer.json", "merges.txt")
            )
            return Path(found) if complete else None
    return None


def _download(repository: str, revision: str | None) -> Path:
    import huggingface_hub

    try:
        info = huggingface_hub.model_info(repository, revision=revision, timeout=_HUB_TIMEOUT_SECONDS)
        name = _weights_among({file.rfilename for file in info.siblings or ()}, repository)
        folder = huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=[name, *_SMALL_FILES])
    except UserError:
        raise
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        raise UserError(
            f"{repository} is not a local path and could not be fetched from Hugging Face ({type(error).__name__}). "
            "Check the name and the network, or download the model elsewhere and set clip to its folder."
        ) from error
    return Path(folder) / name
