"""A run's folder: its name, its lock, the settings it belongs to, and its results."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import importlib.util
import json
import logging
import os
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
from imaginefsl_jax.disk.files import is_remote, write_json
from imaginefsl_jax.models.model_store import StoredModel, save_model
from imaginefsl_jax.errors import UserError

FORMAT_VERSION = 1
# These change how a run is carried out, not what it computes.
_ALWAYS_FREE = ("name", "checkpoint_every", "log_every", "chunk_size")
_OUTPUTS = ("model", "model.json", "results.json", "checkpoints")
_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Run:
    path: epath.Path
    results: dict[str, Any] | None = None
    started: float = dataclasses.field(default_factory=time.monotonic)
    discard: tuple[str, ...] = ()  # patterns of folders to delete once the run has finished

    def settle(self, key: str, value: Any) -> Any:
        """The value that an automatic setting had when the run began, so that it resumes alike on other devices."""

        def settled() -> Any:
            record = read_record(self.path)
            if key not in record.setdefault("resolved", {}):
                record["resolved"][key] = value
                write_json(self.path / "config.json", record)
            return record["resolved"][key]

        return hosts.on_leader(settled)

    def batch_size(self, requested: int | None, default: int, multiple: int = 1) -> int:
        """The run's global batch size: the one asked for, or the nearest to `default` that the devices share."""

        def chosen() -> int:
            earlier = read_record(self.path).get("resolved", {}).get("batch_size")
            try:
                return sharding.fit_batch_size(earlier or requested, default, multiple)
            except UserError:
                if earlier:
                    raise UserError(
                        f"The run in {self.path} began with a batch of {earlier}, which these devices cannot share. "
                        f"Resume it on a number of devices that divides {earlier // multiple}, or choose another "
                        "--workdir."
                    ) from None
                # Nothing has been trained, so the corrected command may have this workdir.
                (self.path / "config.json").unlink()
                raise

        return self.settle("batch_size", hosts.on_leader(chosen))

    def save_model(self, model: StoredModel) -> None:
        hosts.on_leader(lambda: save_model(self.path / "model", model))

    def finish(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Writes `results.json`, which marks the run as finished. Every host gets the leader's results."""

        def written() -> dict[str, Any]:
            timed = {"seconds": round(time.monotonic() - self.started, 2), **results}
            write_json(self.path / "results.json", timed)
            for folder in [folder for pattern in self.discard for folder in self.path.glob(pattern)]:
                folder.rmtree()
            return timed

        self.results = hosts.on_leader(written) | {"workdir": os.fspath(self.path)}
        return self.results


@contextlib.contextmanager
def open_run(
    config: ConfigDict,
    workdir: epath.PathLike | None,
    inputs: Mapping[str, str] | None = None,
    free: Collection[str] = (),
    exclusive: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> Iterator[Run]:
    """Starts or resumes the run that `config` describes.

    Args:
        config: The settings.
        workdir: The folder; by default one under `runs/` that is named after the settings and inputs.
        inputs: A fingerprint for each setting that names files, so that changed files never get a stale result.
        free: Settings that may change between calls on one workdir.
        exclusive: Whether to refuse a workdir that another process is using.
        notes: More to record in `config.json`, such as the CLIP revision.
    """
    record = json.loads(json.dumps({"settings": config.to_dict(), "inputs": dict(inputs or {})}))
    free = (*_ALWAYS_FREE, *free)
    identity = _identity(record, free)
    _check_hosts_agree(record["settings"], identity)
    if not workdir:
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
        workdir = f"runs/{config.name}-{digest}"
    if os.fspath(workdir).startswith("gs://") and not importlib.util.find_spec("gcsfs"):
        raise UserError("A gs:// workdir needs two more packages. Run: pip install gcsfs google-cloud-storage")
    path = epath.Path(workdir if is_remote(workdir) else os.path.abspath(os.path.expanduser(workdir)))
    with contextlib.ExitStack() as stack:

        def claim() -> dict[str, Any] | None:
            """Takes the workdir for this run, and returns the results of an earlier call that finished it."""
            path.mkdir(parents=True, exist_ok=True)
            if exclusive and not is_remote(path):
                stack.enter_context(_locked(path))
            if resumed := (path / "config.json").exists():
                _check_same_run(path, config.name, identity, free)
            elif taken := [name for name in _OUTPUTS if (path / name).exists()]:
                raise UserError(f"{path} is not a workdir, yet holds {taken[0]}. Choose an empty folder for --workdir.")
            if free != _ALWAYS_FREE or not resumed:
                header = {"format_version": FORMAT_VERSION, "versions": _versions()}
                earlier = read_record(path) if resumed else {}
                write_json(path / "config.json", earlier | header | record | dict(notes or {}))
            _logger.info("Workdir: %s%s", path, f" (written by {socket.gethostname()})" if hosts.several() else "")
            return json.loads((path / "results.json").read_bytes()) if (path / "results.json").exists() else None

        results = hosts.on_leader(claim)
        yield Run(path, None if results is None else results | {"workdir": os.fspath(path)})


def read_record(workdir: epath.PathLike) -> dict[str, Any]:
    """A workdir's `config.json`."""
    path = epath.Path(workdir) / "config.json"
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{workdir} was written by a newer release. Upgrade imaginefsl-jax to open it.")
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a run's config.json. Choose an empty folder for --workdir.") from error
    return record


def _identity(record: Mapping[str, Any], free: Collection[str]) -> dict[str, Any]:
    settings = flatten(record["settings"])
    for key in record["inputs"]:
        if isinstance(settings.get(key), str):
            settings[key] = os.path.normpath(settings[key])
    kept = {key: value for key, value in settings.items() if key not in free and key.split(".")[0] not in free}
    return kept | {f"the contents of {key}": value for key, value in record["inputs"].items()}


def _check_hosts_agree(settings: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Hosts that differ would train on a mixture of their data, or wait for each other for ever."""
    own = flatten(settings) | dict(identity)
    leaders = hosts.on_leader(lambda: own)
    differing = [key for key in own if repr(own[key]) != repr(leaders.get(key))]
    if hosts.anywhere(bool(differing)):
        raise UserError(
            f"The hosts differ in {', '.join(differing) or 'their settings or files'}. "
            "Give every host the same command and the same files."
        )


def _check_same_run(path: epath.Path, name: str, identity: Mapping[str, Any], free: Collection[str]) -> None:
    record = read_record(path)
    stored = _identity(record, free)
    # Within one config, a key that only one side has was added or removed by another release.
    keys = [key for key in identity if key in stored] if record["settings"]["name"] == name else {**identity, **stored}
    if differing := [key for key in keys if stored.get(key) != identity.get(key)]:
        listed = "; ".join(f"{key} (was {stored.get(key)!r}, now {identity.get(key)!r})" for key in differing)
        raise UserError(f"{path} holds a run with other settings: {listed}. Choose another --workdir, or restore them.")


@contextlib.contextmanager
def _locked(path: epath.Path) -> Iterator[None]:
    lock = filelock.FileLock(os.fspath(path / ".lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another run is using {path}. Wait for it, or choose another --workdir.") from error
    try:
        for folder in (path, path / "model"):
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
