"""Asynchronous, atomic checkpoints. They hold whole arrays by name, so any number of devices can resume them."""

import logging
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from imaginefsl_jax import hosts
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.model_store import StoredModel
from imaginefsl_jax.weights import Arrays, prefixed, under

FORMAT_VERSION = 1
_logger = logging.getLogger(__name__)


class Checkpoints:
    """The two newest checkpoints in `<workdir>/checkpoints/<step>/`."""

    def __init__(self, workdir: epath.Path) -> None:
        self._folder = workdir / "checkpoints"
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def restore(self, like: Any) -> tuple[int, Any]:
        """The newest sound checkpoint's step and tree, or 0 and `like` if nothing was saved."""
        paths, structure = jax.tree.flatten_with_path(like)
        steps = sorted(self._manager.all_steps(), reverse=True)
        for step in steps:
            try:
                values, _ = _read(self._folder / str(step))
                tree = structure.unflatten(values[f"state.{_name(path)}"] for path, _ in paths)
            except UserError:
                raise
            except Exception as error:  # Orbax and TensorStore have no one exception for damaged files.
                _logger.warning("The checkpoint of step %d cannot be read (%s).", step, type(error).__name__)
                continue
            hosts.wait_for_all()
            # Saving a step that exists would do nothing.
            for damaged in steps[: steps.index(step)]:
                self._manager.delete(damaged)
            return step, tree
        if steps:
            raise UserError(f"No checkpoint in {self._folder} can be read. Delete that folder to start the run again.")
        return 0, like

    def save(self, step: int, tree: Any, model: StoredModel) -> None:
        """Starts to save the tree, and the model that the run would give if it ended now."""
        values = {f"state.{_name(path)}": leaf for path, leaf in jax.tree.leaves_with_path(tree)}
        values = jax.tree.map(np.array, jax.device_get(values | prefixed("model.", model.arrays)))
        header = {"format_version": FORMAT_VERSION, "kind": model.kind, "spec": model.spec}
        self.wait()
        self._manager.save(
            step, args=ocp.args.Composite(arrays=ocp.args.StandardSave(values), header=ocp.args.JsonSave(header))
        )

    def wait(self) -> None:
        try:
            self._manager.wait_until_finished()
        except (OSError, ValueError) as error:
            raise UserError(
                f"A checkpoint could not be written to {self._folder}; older ones are intact. "
                f"Free some space and run the command again. ({str(error)[:200]})"
            ) from error

    def close(self) -> None:
        self.wait()
        self._manager.close()


def checkpoint_model(path: epath.PathLike) -> StoredModel | None:
    """The model in one checkpoint's folder, or in the newest checkpoint of a workdir; None if there is none."""
    path = epath.Path(path).resolve()
    if not path.is_dir():
        return None
    saved = [p for f in (path / "checkpoints", path) if f.is_dir() for p in f.iterdir() if p.name.isdigit()]
    saved = [p for p in sorted(saved, key=lambda p: -int(p.name)) + [path] if p.is_dir() and (p / "header").exists()]
    for folder in saved:
        try:
            values, header = _read(folder)
        except UserError:
            raise
        except Exception as error:
            _logger.warning("%s cannot be read (%s).", folder, type(error).__name__)
            continue
        _logger.info("Using the checkpoint %s.", folder)
        return StoredModel(header["kind"], header["spec"], under("model.", values))
    return None


def _read(folder: epath.Path) -> tuple[Arrays, dict[str, Any]]:
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
        items = ocp.args.Composite(arrays=ocp.args.StandardRestore(), header=ocp.args.JsonRestore())
        restored = reader.restore(folder, args=items)
    if restored["header"]["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a newer release. Upgrade imaginefsl-jax to open it.")
    return restored["arrays"], restored["header"]


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
