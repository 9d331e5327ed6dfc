"""Finds a checkpoint's files, on disk or on Hugging Face."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from imaginefsl_jax.backbones import tokenizer
from imaginefsl_jax.backbones.blueprint import CONFIG_FILES
from imaginefsl_jax.errors import UserError

SHARD_INDEX = "model.safetensors.index.json"
# In order of preference. The last two need PyTorch.
_WEIGHTS = (
    "open_clip_model.safetensors",
    "model.safetensors",
    SHARD_INDEX,
    "open_clip_pytorch_model.bin",
    "pytorch_model.bin",
)
_SHARDS = "model-*-of-*.safetensors"
_TOKENIZER_FILES = (*tokenizer.FILES, "vocab.json")
_HUB_TIMEOUT_SECONDS = 8


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """`weights` has its config and tokenizer beside it. `source` is a hub id or an absolute path."""

    source: str
    revision: str | None
    weights: Path

    def weight_files(self) -> list[Path]:
        return sorted(self.weights.parent.glob(_SHARDS)) if self.weights.name == SHARD_INDEX else [self.weights]

    def small_files(self) -> list[Path]:
        return [path for name in (*CONFIG_FILES, *_TOKENIZER_FILES) if (path := self.weights.parent / name).exists()]


def find_checkpoint(source: str, revision: str | None, check: Callable[[Checkpoint], object]) -> Checkpoint:
    """Downloads what is not there yet. `check` can refuse a model by its config files, before its weights come."""
    path = Path(source).expanduser().absolute()
    if path.is_file():
        return Checkpoint(str(path), None, path)
    if source and path.is_dir():
        return Checkpoint(str(path), None, path / _weights_among({file.name for file in path.iterdir()}, source))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise UserError(f"The model {source!r} is no folder, file or Hugging Face id (owner/name). Check the path.")
    return _cached(source, revision) or _download(source, revision, check)


def tokenizer_folder(repository: str) -> Path:
    """A model's tokenizer, without its weights."""
    import huggingface_hub

    if cached := _cached(repository, None):
        return cached.weights.parent
    with _fetching(repository):
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=list(_TOKENIZER_FILES)))


def _weights_among(names: Collection[str], source: str) -> str:
    for name in _WEIGHTS:
        if name in names:
            return name
    raise UserError(f"{source} holds no weights that can be read. Choose a model with one of: {', '.join(_WEIGHTS)}.")


def _cached(repository: str, revision: str | None) -> Checkpoint | None:
    from huggingface_hub import try_to_load_from_cache

    for name in _WEIGHTS:
        if isinstance(found := try_to_load_from_cache(repository, name, revision=revision), str):
            checkpoint = Checkpoint(repository, Path(found).parent.name, Path(found))
            return checkpoint if _is_complete(checkpoint) else None
    return None


def _is_complete(checkpoint: Checkpoint) -> bool:
    """Another library may have fetched the weights alone, or the model without its processor or tokenizer."""
    present = {path.name for path in checkpoint.small_files()}
    shards = checkpoint.weight_files()
    if checkpoint.weights.name == SHARD_INDEX and not (shards and len(shards) == int(shards[0].stem.split("-")[-1])):
        return False
    if checkpoint.weights.name.startswith("open_clip"):
        return "open_clip_config.json" in present and not present.isdisjoint(tokenizer.FILES)
    if "config.json" not in present or present.isdisjoint(("preprocessor_config.json", "processor_config.json")):
        return False
    has_text = b'"text_config"' in (checkpoint.weights.parent / "config.json").read_bytes()
    return not has_text or not present.isdisjoint(tokenizer.FILES)


def _download(repository: str, revision: str | None, check: Callable[[Checkpoint], object]) -> Checkpoint:
    import huggingface_hub

    def fetch(*patterns: str) -> Path:
        with _fetching(repository):
            return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=list(patterns)))

    with _fetching(repository):
        info = huggingface_hub.model_info(repository, revision=revision, timeout=_HUB_TIMEOUT_SECONDS)
    name = _weights_among({file.rfilename for file in info.siblings or ()}, repository)
    folder = fetch(*CONFIG_FILES)
    check(Checkpoint(repository, folder.name, folder / name))
    folder = fetch(name, *CONFIG_FILES, *_TOKENIZER_FILES, *([_SHARDS] if name == SHARD_INDEX else []))
    return Checkpoint(repository, folder.name, folder / name)


@contextlib.contextmanager
def _fetching(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        raise UserError(
            f"{repository} is not a local path and could not be fetched from Hugging Face ({type(error).__name__}). "
            "Check the name and the network, or download the model elsewhere and give its folder."
        ) from error
