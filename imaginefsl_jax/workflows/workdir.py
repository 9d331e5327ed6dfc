"""A run's folder: its name, its lock, and whether a command starts, resumes, reports or is refused in it."""

import contextlib
import dataclasses
import importlib.metadata
import importlib.util
import json
import logging
import os
import re
import socket
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import filelock
from etils import epath
from ml_collections import ConfigDict

import imaginefsl_jax
from imaginefsl_jax import hosts
from imaginefsl_jax.config import flatten
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.disk import files
from imaginefsl_jax.disk.files import is_remote, write_json
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import FORMAT_1_RANGE, ImageSet, ValueRange
from imaginefsl_jax.inputs.value_range import find_value_range
from imaginefsl_jax.models.model_store import StoredModel, save_model
from imaginefsl_jax.workflows.format_1_workdirs import written_by_format_1
from imaginefsl_jax.workflows.ownership import LOCK, MODEL, RESULTS, Ownership
from imaginefsl_jax.workflows.run_record import (
    FORMAT_VERSION,
    RECORD,
    Input,
    Request,
    began_in_format_1,
    read_record,
    update_record,
)

# Other jobs would take these for the run's own, whether or not it writes them.
_MARKS_OF_A_RUN = (MODEL, "model.json", RESULTS, "checkpoints")
# The settings that name pictures to read.
_PICTURES = ("data.root", "data.synthetic", "data.unlabelled", "data.targets", "images")
_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Run:
    """An open workdir. While it is open, `disk.files` refuses to replace any file there that the run did not write."""

    path: epath.Path
    results: dict[str, Any] | None = None
    started: float = dataclasses.field(default_factory=time.monotonic)
    discard: tuple[str, ...] = ()  # patterns of checkpoint folders to delete once the run has finished
    began_in_format_1: bool = False
    ownership: Ownership | None = None  # the leader's

    def reserve(self, *names: str) -> None:
        """Refuses now, rather than after the work, if the user has files under names that the run will write."""

        def check() -> None:
            if self.ownership:
                for name in names:
                    self.ownership.check(name)

        hosts.on_leader(check)

    def settle(self, key: str, value: Any) -> Any:
        """The value that an automatic setting had when the run began, so that it resumes alike on other devices."""

        def settled() -> Any:
            resolved = read_record(self.path).get("resolved", {})
            if key not in resolved:
                update_record(self.path, resolved=resolved | {key: value})
            return resolved.get(key, value)

        return hosts.on_leader(settled)

    def batch_size(self, requested: int | None, default: int, multiple: int = 1) -> int:
        """The run's global batch size: the one asked for, or the nearest to `default` that the devices share."""

        def chosen() -> int:
            earlier = read_record(self.path).get("resolved", {}).get("batch_size")
            try:
                return sharding.fit_batch_size(earlier or requested, default, multiple)
            except UserError:
                if not earlier:
                    raise
                raise UserError(
                    f"The run in {self.path} began with a batch of {earlier}, which these devices cannot share. "
                    f"Resume it on a number of devices that divides {earlier // multiple}, or choose another --workdir."
                ) from None

        return self.settle("batch_size", hosts.on_leader(chosen))

    def value_range(self, images: ImageSet) -> ValueRange | None:
        """The range for a run that trains on these pictures. One that began in format 1 keeps that decoding."""
        return FORMAT_1_RANGE if self.began_in_format_1 else find_value_range(images)

    def save_model(self, model: StoredModel) -> None:
        hosts.on_leader(lambda: save_model(self.path / MODEL, model))

    def finish(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Writes `results.json`, which marks the run as finished. Every host gets the leader's results."""

        def written() -> dict[str, Any]:
            timed = {"seconds": round(time.monotonic() - self.started, 2), **results}
            write_json(self.path / RESULTS, timed)
            if self.ownership:
                for pattern in self.discard:
                    self.ownership.discard(pattern)
            return timed

        self.results = hosts.on_leader(written) | {"workdir": os.fspath(self.path)}
        return self.results


@contextlib.contextmanager
def open_run(
    config: ConfigDict,
    workdir: epath.PathLike | None,
    inputs: Mapping[str, Input] | None = None,
    free: Collection[str] = (),
    exclusive: bool = True,
    notes: Mapping[str, Any] | None = None,
    *,
    refreshes: bool = False,
    editable: bool = False,
) -> Iterator[Run]:
    """Starts or resumes the run that `config` describes.

    Args:
        config: The settings.
        workdir: The folder; by default one under `runs/` that is named after the settings and inputs.
        inputs: What each setting that names files holds, so that changed files never get a stale result: a string,
            an object with `fingerprint()`, or a sequence of those in which None is skipped.
        free: Settings that may change between calls on one workdir.
        exclusive: Whether to refuse a workdir that another process is using.
        notes: More to record in `config.json`, such as the CLIP revision.
        refreshes: Whether the run begins again, instead of being refused, when only its inputs have changed. Its
            files and its model are then deleted. Its other folders stay, and files may only be added to them.
        editable: Whether the job builds on files that people add or change in its workdir.
    """
    request = Request(config, inputs or {}, free)
    _check_hosts_agree(flatten(request.settings) | request.identity())
    workdir = workdir or hosts.on_leader(lambda: _default_workdir(request))
    if os.fspath(workdir).startswith("gs://") and not importlib.util.find_spec("gcsfs"):
        raise UserError("A gs:// workdir needs two more packages. Run: pip install gcsfs google-cloud-storage")
    run = Run(epath.Path(workdir if is_remote(workdir) else os.path.abspath(os.path.expanduser(workdir))))
    path = run.path
    with contextlib.ExitStack() as stack:

        def claim() -> tuple[dict[str, Any] | None, bool]:
            """Takes the workdir for this run, and returns the results of an earlier call that finished it."""
            if not (path / RECORD).exists():
                _check_new_place(path, request)
            files.claim(path)  # It may lie in another run's workdir.
            path.mkdir(parents=True, exist_ok=True)
            if exclusive and not is_remote(path):
                stack.enter_context(_locked(path))
            # Listed first, since a process that shares the workdir writes its record before anything else.
            found = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")] if editable else None
            if (path / RECORD).exists():
                earlier, run.ownership = _reopen(path, request, refreshes, found)
            else:
                earlier, run.ownership = {}, Ownership(path, {}, found)
                if exclusive:
                    stack.enter_context(_forgotten_if_unused(path))
            results = _finished_results(run.ownership, refreshes)
            record = earlier | {"format_version": FORMAT_VERSION, "versions": earlier.get("versions") or _versions()}
            record |= {"settings": request.settings, "inputs": request.inputs, **(notes or {})}
            record |= run.ownership.entries()
            if earlier and began_in_format_1(earlier):
                record["began_in_format_1"] = True
            if record != earlier:
                write_json(path / RECORD, record)
            stack.enter_context(files.guarding(path, run.ownership))
            _logger.info("Workdir: %s%s", path, f" (written by {socket.gethostname()})" if hosts.several() else "")
            return results, began_in_format_1(record)

        results, run.began_in_format_1 = hosts.on_leader(claim)
        run.results = None if results is None else results | {"workdir": os.fspath(path)}
        run.started = time.monotonic()
        yield run


def _default_workdir(request: Request) -> str:
    """Format 1 hashed other keys and other fingerprints, so its workdirs are found by what they hold."""
    workdir = f"runs/{request.name}-{request.digest()}"
    if os.path.isdir("runs") and not os.path.exists(workdir):
        for name in sorted(os.listdir("runs")):
            if re.fullmatch(re.escape(request.name) + "-[0-9a-f]{8}", name):
                with contextlib.suppress(UserError, OSError):
                    record = read_record(f"runs/{name}")
                    if began_in_format_1(record) and not request.differences(record):
                        return f"runs/{name}"
    return workdir


def _check_new_place(path: epath.Path, request: Request) -> None:
    _check_apart_from_pictures(path, request)
    if taken := [name for name in _MARKS_OF_A_RUN if (path / name).exists()]:
        raise UserError(f"{path} is not a workdir, yet holds {taken[0]}. Choose an empty folder for --workdir.")


def _check_apart_from_pictures(path: epath.Path, request: Request) -> None:
    """Readers take a workdir for what its run made, or pass over it, so pictures that are in one are lost to them."""

    def place(location: epath.PathLike) -> str:
        text = os.fspath(location) if is_remote(location) else os.path.realpath(os.path.expanduser(location))
        return text.replace(os.sep, "/").rstrip("/") + "/"

    settings, here = flatten(request.settings), place(path)
    for key in _PICTURES:
        for given in filter(None, value if isinstance(value := settings.get(key), list) else [value]):
            if not isinstance(given, str) or given.startswith("tfds:"):
                continue
            is_part = here.startswith(place(given)) and path.is_dir() and not (path / RECORD).exists()
            if place(given).startswith(here) or (is_part and any(e.name[0] != "." for e in path.iterdir())):
                raise UserError(
                    f"A run in {path} would mix its files with those of {key} ({given}), or hide them from later "
                    "runs. Choose a --workdir apart from them."
                )


def _reopen(
    path: epath.Path, request: Request, refreshes: bool, present: list[str] | None
) -> tuple[dict[str, Any], Ownership]:
    """The record that the run goes on from, which is empty if the workdir has been cleared for it, and its files."""
    record = read_record(path)
    if record["format_version"] == 1:
        found: list[str] | None = [] if record["settings"].get("job") == "synthesize" else None
        ownership = Ownership(path, written_by_format_1(path, record["settings"]), found)
    else:
        ownership = Ownership(path, record.get("written", {}), record.get("found"))
    differences = request.differences(record)
    # Format 1 did not record what `predict` had read.
    is_unknown = refreshes and record["format_version"] == 1 and not record["inputs"]
    if differences and not (refreshes and not differences.settings) and ownership.holds_value():
        raise UserError(
            f"{path} holds a run with other settings: {differences}. Choose another --workdir, or restore them."
        )
    if ownership.changed_model():
        raise UserError(
            f"The model in {path / MODEL} is not the one that this run saved: it has been replaced or damaged. "
            "Move or delete that folder to have it made again, or choose another --workdir."
        )
    if refreshes:
        ownership.keep_folders()
    if not (differences or is_unknown):
        return record, ownership
    if differences.settings:
        _check_apart_from_pictures(path, request)
    else:
        _logger.info("The inputs have changed, so the run begins again.")
    # The old record stays until all that it describes has gone.
    _drop_unreadable_results(ownership)
    ownership.clear()
    if present is None:
        ownership.found = None
    elif ownership.found is None:
        ownership.found = [name for name in present if name != RECORD and (path / name).exists()]
    return {}, ownership


def _drop_unreadable_results(ownership: Ownership) -> None:
    file = ownership.path / RESULTS
    if file.exists() and (RESULTS in ownership.written or ownership.found is not None):
        try:
            json.loads(file.read_bytes())
        except ValueError:
            _logger.warning("%s is damaged, so it is made again.", file)
            file.unlink()
            ownership.written.pop(RESULTS, None)


def _finished_results(ownership: Ownership, refreshes: bool) -> dict[str, Any] | None:
    """The results of an earlier call, if they and what they describe are still there."""
    _drop_unreadable_results(ownership)
    file = ownership.path / RESULTS
    if not file.exists():
        return None
    ownership.check(RESULTS)
    results = json.loads(file.read_bytes())
    # A long run is not repeated for a list or a report that the user has deleted.
    if lost := [name for name in ownership.missing if refreshes or name.startswith(f"{MODEL}/")]:
        _logger.warning("%s is missing, so it is made again.", ownership.path / lost[0])
    elif isinstance(results, dict) and "seconds" in results:
        return results
    file.unlink()
    ownership.written.pop(RESULTS, None)
    return None


def _check_hosts_agree(own: Mapping[str, Any]) -> None:
    """Hosts that differ would train on a mixture of their data, or wait for each other for ever."""
    leaders = hosts.on_leader(lambda: own)
    differing = [key for key in own if repr(own[key]) != repr(leaders.get(key))]
    if hosts.anywhere(bool(differing)):
        raise UserError(
            f"The hosts differ in {', '.join(differing) or 'their settings or files'}. "
            "Give every host the same command and the same files."
        )


@contextlib.contextmanager
def _forgotten_if_unused(path: epath.Path) -> Iterator[None]:
    """A new run that fails before it writes anything does not turn the user's folder into a workdir."""
    try:
        yield
    except Exception:
        with contextlib.suppress(UserError, OSError):
            record = read_record(path)
            if not record["written"] and record["found"] is None:
                (path / RECORD).unlink()
                (path / LOCK).unlink(missing_ok=True)
        raise


@contextlib.contextmanager
def _locked(path: epath.Path) -> Iterator[None]:
    if (path / LOCK).exists() and (path / LOCK).stat().length and not (path / RECORD).exists():
        raise UserError(f"{path} holds another program's {LOCK}. Choose an empty folder for --workdir.")
    lock = filelock.FileLock(os.fspath(path / LOCK))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another run is using {path}. Wait for it, or choose another --workdir.") from error
    try:
        for folder in (path, path / MODEL):
            for left_by_a_crash in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
                left_by_a_crash.unlink()
        yield
    finally:
        lock.release()


def _versions() -> dict[str, str]:
    libraries = ("jax", "flax", "optax", "orbax-checkpoint", "grain", "pillow")
    return {"imaginefsl-jax": imaginefsl_jax.__version__} | {
        name: importlib.metadata.version(name) for name in libraries
    }
