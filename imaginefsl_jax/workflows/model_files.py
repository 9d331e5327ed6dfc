"""Opens whatever `model` or `pretrained` names."""

from etils import epath

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import StoredModel, find_model, load_model


def open_model(path: str, key: str = "model", *, clip: str = "", precision: str = "auto") -> StoredModel:
    """The model of a workdir, its `model/` folder, an unfinished run's newest checkpoint, or a PyTorch file.

    The ImagineFSL authors' files do not name their CLIP, so it is loaded from `clip` or else is the one they used.
    """
    if not path:
        raise UserError(f"{key} is not set. Give a run's workdir: --config.{key}=runs/NAME")
    location = epath.Path(path)
    if not location.exists():
        raise UserError(f"{key} is {path}, which does not exist. Give a workdir, its model/ folder or a .pth file.")
    if not location.is_dir():
        if location.suffix in (".json", ".safetensors"):
            raise UserError(f"{key} is {path}, which is not a whole model. Give a workdir, model/ folder or .pth file.")
        return _open_torch_file(location, key, clip, precision)
    if find_model(path) is None:
        from imaginefsl_jax.training.checkpoints import checkpoint_model

        if saved := checkpoint_model(path):
            return saved
        if files := sorted(file for file in location.iterdir() if file.suffix == ".pth"):
            raise UserError(f"{path} is a folder of PyTorch files. Give one of them: --config.{key}={files[0]}")
    return load_model(path)


def _open_torch_file(path: epath.Path, key: str, clip: str, precision: str) -> StoredModel:
    from imaginefsl_jax.convert.official_files import read_official
    from imaginefsl_jax.convert.timm_files import read_timm

    return read_official(path, clip, precision, adapter_only=key == "pretrained") or read_timm(path)
