"""Opens whatever `model` or `pretrained` names."""

from etils import epath

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.model_store import StoredModel, find_model, load_model


def open_model(path: str, key: str = "model") -> StoredModel:
    """The model of a workdir or of its `model/` folder, or the one in an unfinished run's newest checkpoint."""
    if not path:
        raise UserError(f"{key} is not set. Give a run's workdir: --config.{key}=runs/NAME")
    if not epath.Path(path).exists():
        raise UserError(f"{key} is {path}, which does not exist. Give a run's workdir or its model/ folder.")
    if find_model(path) is None:
        from imaginefsl_jax.training.checkpoints import checkpoint_model

        if saved := checkpoint_model(path):
            return saved
    return load_model(path)
