"""Asynchronous, atomic checkpoints. They hold whole arrays by name, so any number of devices can resume them."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from etils import epath

from imaginefsl_jax import hosts
from imaginefsl_jax.devices.process import root_logger_kept
from imaginefsl_jax.disk.files import claim, is_remote
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.weights import Arrays, prefixed, under

with root_logger_kept():  # Orbax logs while it is imported.
    import orbax.checkpoint as ocp

FORMAT_VERSION = 2
_WRITE_ERRORS = (OSError, ValueError)  # TensorStore reports a failed write as a ValueError.
_logger = logging.getLogger(__name__)


class Checkpoints:
    """The two newest checkpoints in `<workdir>/checkpoints/<step>/`.

    Every host makes the same calls. Each holds the whole state, so only the leader touches the files.
    """

    def __init__(self, workdir: epath.Path) -> None:
        self._folder = workdir / "checkpoints"
        self._manager: Any = None
        self._quiet = contextlib.ExitStack()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._under_way: list[Future[None]] = []  # at most one
        hosts.on_leader(self._open)

    def _open(self) -> None:
        claim(self._folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            cleanup_tmp_directories=True,
            create=False,
            lightweight_initialize=True,  # Otherwise one damaged checkpoint would hide the other.
            multiprocessing_options=_this_host_alone(),
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(_quiet_orbax())
            self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=_handlers())
            self._quiet = stack.pop_all()

    def restore(self, like: Any) -> tuple[int, Any]:
        """The newest sound checkpoint's step and tree, or 0 and `like` if nothing was saved."""
        values = _named(like)
        step = hosts.on_leader(functools.partial(self._read_newest, values))
        if not step:
            return 0, like
        leaves = hosts.from_leader(jax.device_get(list(values.values())))
        return step, jax.tree.unflatten(jax.tree.structure(like), leaves)

    def _read_newest(self, values: Arrays) -> int:
        """Replaces `values` with those of the newest sound checkpoint, and returns its step."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        for step in steps:
            if (saved := _read(self._folder / str(step))) is None:
                continue
            if any(name not in saved[0] or saved[0][name].shape != np.shape(like) for name, like in values.items()):
                raise UserError(
                    f"The checkpoints in {self._folder} are of another model. Resume them with the release that wrote "
                    "them, or choose another --workdir."
                )
            values.update({name: saved[0][name] for name in values})
            # Saving a step that exists would do nothing.
            for damaged in steps[: steps.index(step)]:
                self._manager.delete(damaged)
            return step
        if steps:
            raise UserError(f"No checkpoint in {self._folder} can be read. Delete that folder to start the run again.")
        return 0

    def save(self, step: int, tree: Any, model: StoredModel) -> None:
        """Starts to save the tree, and the model that the run would give if it ended now.

        The caller waits only for the previous save and for one copy of the arrays to reach the host.
        """

        def start() -> None:
            self._finish()
            # The next step reuses the devices' memory. A CPU gives views of it, and only those need a second copy.
            fetched = jax.device_get(_named(tree) | prefixed("model.", model.arrays))
            values = {name: np.require(array, requirements=["O", "C"]) for name, array in fetched.items()}
            self._under_way.append(self._writer.submit(self._write, step, values, model.description()))

        hosts.on_leader(lambda: self._writing(start))

    def _write(self, step: int, values: Arrays, description: dict[str, Any]) -> None:
        header = {"format_version": FORMAT_VERSION, "model": description}
        header["checksum"] = _checksum(values, header)
        items = ocp.args.Composite(arrays=ocp.args.StandardSave(values), header=ocp.args.JsonSave(header))
        self._manager.save(step, args=items)
        self._manager.wait_until_finished()

    def _finish(self) -> None:
        if self._under_way:
            self._under_way.pop().result()

    def wait(self) -> None:
        """Returns once the last save is complete."""
        hosts.on_leader(lambda: self._writing(self._finish))

    def close(self) -> None:
        """Completes the last save without waiting for other hosts, since this one may be leaving alone."""

        def finish_and_close() -> None:
            with contextlib.closing(self._manager), self._writer:
                self._finish()

        if self._manager is not None:
            with self._quiet:
                self._writing(finish_and_close)

    def _writing(self, action: Callable[[], None]) -> None:
        try:
            action()
        except _WRITE_ERRORS as error:
            if isinstance(sys.unraisablehook, _WithoutLateReplies):
                sys.unraisablehook.stays = True
            raise UserError(
                f"A checkpoint could not be written to {self._folder}; older ones are intact. "
                f"Free some space and run the command again. ({str(error)[:200]})"
            ) from error


def checkpoint_model(path: epath.PathLike) -> StoredModel | None:
    """The model in one checkpoint's folder, or in the newest checkpoint of a workdir; None if there is none."""
    path = epath.Path(path if is_remote(path) else os.path.abspath(path))
    if not path.is_dir():
        return None
    steps = [p for f in (path / "checkpoints", path) if f.is_dir() for p in f.iterdir() if p.name.isdecimal()]
    for folder in [*sorted(steps, key=lambda p: -int(p.name)), path]:
        if folder.is_dir() and (folder / "header").exists() and (saved := _read(folder)):
            _logger.info("Using the checkpoint %s.", folder)
            values, header = saved
            description = header.get("model") or {"format_version": 1, "kind": header["kind"], **header["spec"]}
            return StoredModel.from_description(description, under("model.", values))
    return None


def _read(folder: epath.Path) -> tuple[Arrays, dict[str, Any]] | None:
    """A checkpoint's arrays and header, or None if it is damaged."""
    alone = _this_host_alone()
    try:
        with _quiet_orbax():
            handlers = _handlers()
            header = handlers["header"].restore(folder / "header")
            if header["format_version"] > FORMAT_VERSION:
                raise UserError(f"{folder} was written by a newer release. Upgrade imaginefsl-jax to open it.")
            with ocp.Checkpointer(handlers["arrays"], multiprocessing_options=alone) as reader:
                values = reader.restore(folder / "arrays")
        # Orbax returns changed bytes as if they were sound.
        if header.pop("checksum") != _checksum(values, header):
            raise ValueError("its contents have changed")
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore have no one exception for damaged files.
        _logger.warning("The checkpoint %s cannot be read: %.200s", folder, error)
        return None
    return values, header


@contextlib.contextmanager
def _quiet_orbax() -> Iterator[None]:
    """Leaves out the tracebacks that orbax's threads print before it raises the error that we report."""

    def not_a_failed_write(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], _WRITE_ERRORS))

    hook = sys.unraisablehook = _WithoutLateReplies(sys.unraisablehook)
    logging.getLogger("absl").addFilter(not_a_failed_write)
    try:
        with root_logger_kept():
            yield
    except Exception:
        hook.stays = True
        raise
    finally:
        logging.getLogger("absl").removeFilter(not_a_failed_write)
        if sys.unraisablehook is hook and not hook.stays:
            sys.unraisablehook = hook.previous


@dataclasses.dataclass
class _WithoutLateReplies:
    """A `sys.unraisablehook`. When one array fails, orbax closes its event loop with the others still under way.

    TensorStore then complains for each of them, at any later time, so after a failure this hook has to stay.
    """

    previous: Callable[[Any], object]
    stays: bool = False

    def __call__(self, lost: Any) -> None:
        if not (
            lost.object is None and lost.exc_type is RuntimeError and str(lost.exc_value) == "Event loop is closed"
        ):
            self.previous(lost)


def _this_host_alone() -> ocp.options.MultiprocessingOptions:
    """Keeps orbax from waiting for the other hosts, which would hang them when a write fails on this one."""
    return ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()}, "imaginefsl")


def _handlers() -> dict[str, Any]:
    return {
        "arrays": ocp.StandardCheckpointHandler(multiprocessing_options=_this_host_alone()),
        "header": ocp.JsonCheckpointHandler(multiprocessing_options=_this_host_alone()),
    }


def _checksum(values: Arrays, header: dict[str, Any]) -> int:
    layout = {name: f"{array.dtype}{array.shape}" for name, array in values.items()}
    checksum = zlib.crc32(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(values):
        checksum = zlib.crc32(np.ravel(values[name]).view(np.uint8).data, checksum)
    return checksum


def _named(tree: Any) -> Arrays:
    leaves = jax.tree.leaves_with_path(tree)
    return {"state." + jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
