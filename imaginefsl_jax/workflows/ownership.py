"""Which files in a workdir are a run's own. Nothing else is ever replaced or deleted.

`config.json` lists them under "written", each before it appears. A file in the workdir or in `model/` is listed with
its digest, so it is the user's once they change it. Any other folder, and a log, is listed as a whole.
"""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from etils import epath

from imaginefsl_jax.disk.files import is_remote
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.workflows.run_record import RECORD, read_record, update_record

MODEL, RESULTS, LOCK = "model", "results.json", ".lock"
# In place of digests: the run may write anything under this name, or only add files to it.
WHOLE, ADD_ONLY = "whole", "add only"
# What the training loop keeps, which a run that begins again must not find.
_TRAINING_STATE = ("checkpoints", "search", "tensorboard")
# Logs, and what is made again in a moment.
_OF_NO_VALUE = ("tensorboard", "metrics.jsonl", "parameters.txt", "digits")


class Ownership:
    """The guard of one workdir.

    Args:
        path: The workdir.
        written: For each name, the digests that its file may have, or `WHOLE` or `ADD_ONLY`.
        found: For a job that builds on what people write in its workdir, the names that were there before the run.
            All others are then the run's.
    """

    def __init__(self, path: epath.Path, written: dict[str, Any], found: list[str] | None = None) -> None:
        self.path = path
        self.missing = [key for key in written if not _exists(path / key)]
        self.written = {key: state for key, state in written.items() if key not in self.missing}
        self.found = None if found is None else [name for name in found if _exists(path / name)]
        self._lock = threading.RLock()

    def entries(self) -> dict[str, Any]:
        """What `config.json` keeps."""
        return {"written": self.written, "found": self.found}

    def check(self, name: str) -> None:
        """Refuses a name under which there is something of the user's."""
        key = _key(name)
        if key == RECORD or (self.found is not None and name.partition("/")[0] not in self.found):
            return
        if key not in self.written and next(_files(self.path / key), None) is not None:
            raise self._not_ours(key)
        if self._was_changed(key):
            raise UserError(
                f"{self.path / key} has been changed or damaged since this run wrote it, so it is not replaced. "
                "Move or delete it and run the command again, or choose another --workdir."
            )

    def claim(self, name: str) -> None:
        with self._lock:
            self.check(name)
            if self.found is None and self.written.get(key := _key(name)) not in (WHOLE, ADD_ONLY):
                self._list(key, WHOLE)

    def before_write(self, name: str) -> None:
        if _key(name) == name:
            self.check(name)
        else:
            self.claim(name)

    def before_replace(self, name: str, new: epath.Path) -> None:
        key, target = _key(name), self.path / name
        if key == RECORD or self.found is not None:
            return
        with self._lock:
            state = self.written.get(key)
            if state == ADD_ONLY and _exists(target) and digest(target) != digest(new):
                raise self._not_ours(name)
            if state not in (WHOLE, ADD_ONLY):
                self.check(name)
                # A kill may leave either file.
                self._list(key, sorted({digest(file) for file in (target, new) if file.exists()}))

    def changed_model(self) -> bool:
        return any(self._was_changed(key) for key in self.written if key.startswith(f"{MODEL}/"))

    def holds_value(self) -> bool:
        """Whether there is more than logs and lists, such as a result, a checkpoint or a file that the user changed."""
        if self.found is not None:
            names = [entry.name for entry in self.path.iterdir() if entry.name not in self.found]
        else:
            names = list(self.written)
        return any(
            name == RESULTS
            or name.startswith(f"{MODEL}/")
            or self._was_changed(name)
            or ((self.path / name).is_dir() and _is_valuable(self.path / name))
            for name in names
        )

    def keep_folders(self) -> None:
        """From now on files may be added to the run's folders but not replaced, since people sort them by hand."""
        for key, state in self.written.items():
            if state == WHOLE and key not in _TRAINING_STATE and (self.path / key).is_dir():
                self.written[key] = ADD_ONLY

    def clear(self) -> None:
        """Deletes the run's own files, `results.json` first, and its training state. Other folders stay."""
        for key in self.written:
            self.check(key)
        for key in sorted(self.written, key=lambda key: (key != RESULTS, key)):
            if not (self.path / key).is_dir():
                (self.path / key).unlink()
            elif key in _TRAINING_STATE:
                (self.path / key).rmtree()
            else:
                continue
            del self.written[key]

    def discard(self, pattern: str) -> None:
        """Deletes the checkpoints in the run's folders that match. Whatever else was put among them stays."""
        if self.written.get(pattern.partition("/")[0]) == WHOLE:
            for folder in list(self.path.glob(pattern)):
                for checkpoint in [entry for entry in folder.iterdir() if entry.name.isdecimal() and entry.is_dir()]:
                    checkpoint.rmtree()
                if folder.exists() and next(_files(folder), None) is None:
                    folder.rmtree()

    def _was_changed(self, key: str) -> bool:
        state, file = self.written.get(key), self.path / key
        return isinstance(state, list) and file.exists() and (file.is_dir() or digest(file) not in state)

    def _list(self, key: str, state: Any) -> None:
        if self.written.get(key) != state:
            update_record(self.path, written=self.written | {key: state})
            self.written[key] = state

    def _not_ours(self, name: str) -> UserError:
        return UserError(
            f"{self.path} already holds {name}, which this run did not write and does not replace. "
            "Move it and run the command again, or choose another --workdir."
        )


def digest(file: epath.Path) -> str:
    hashed = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**22):
            hashed.update(block)  # type: ignore[arg-type]
    return hashed.hexdigest()[:16]


def _key(name: str) -> str:
    """The entry of the list that a file falls under."""
    first = name.partition("/")[0]
    return name if first == MODEL else first


def _exists(path: epath.Path) -> bool:
    return path.exists() if is_remote(path) else os.path.lexists(path)


def _files(path: epath.Path) -> Iterator[epath.Path]:
    if path.is_dir():
        for entry in path.iterdir():
            yield from _files(entry)
    elif _exists(path):
        yield path


def _is_valuable(path: epath.Path) -> bool:
    if path.name in _OF_NO_VALUE or path.name.startswith(".") or "orbax-checkpoint-tmp" in path.name:
        return False
    if not path.is_dir():
        return True
    with contextlib.suppress(UserError, OSError):
        read_record(path)
        return False  # A run within this one, such as a table's cell, guards its own workdir.
    return any(map(_is_valuable, path.iterdir()))
