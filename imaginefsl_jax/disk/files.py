"""Writes files so that a crash or a full disk leaves the old contents or the new, never a part."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from typing import IO, Any, Protocol

from etils import epath


class Guard(Protocol):
    """Decides what may be written in a folder, and raises `UserError` otherwise. Names are relative to the folder."""

    def before_write(self, name: str) -> None: ...

    def before_replace(self, name: str, new: epath.Path) -> None: ...

    def claim(self, name: str) -> None: ...


# Shared by all threads, since jobs write from pools.
_guards: list[tuple[str, Guard]] = []


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def guarding(folder: epath.PathLike, guard: Guard) -> Iterator[None]:
    """Within the block, every write of this module under `folder` asks `guard` first."""
    entry = (_absolute(folder).rstrip("/") + "/", guard)
    _guards.append(entry)
    try:
        yield
    finally:
        _guards.remove(entry)


def claim(path: epath.PathLike) -> None:
    """Call this before a file or a folder in a workdir is written by other means, such as a library's own."""
    for guard, name in _guards_of(path):
        guard.claim(name)


@contextlib.contextmanager
def open_atomic(path: epath.PathLike) -> Iterator[IO[bytes]]:
    """A binary stream whose contents take the place of `path` once the block ends without an error."""
    path = epath.Path(path)
    guards = _guards_of(path)
    for guard, name in guards:
        guard.before_write(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as stream:
            yield stream
        for guard, name in guards:
            guard.before_replace(name, partial)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_atomic(path: epath.PathLike, contents: bytes | str) -> None:
    with open_atomic(path) as stream:
        stream.write(contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents)


def write_json(path: epath.PathLike, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def _absolute(path: epath.PathLike) -> str:
    return os.fspath(path) if is_remote(path) else os.path.abspath(path).replace(os.sep, "/")


def _guards_of(path: epath.PathLike) -> list[tuple[Guard, str]]:
    text = _absolute(path)
    return [(guard, text.removeprefix(folder)) for folder, guard in tuple(_guards) if text.startswith(folder)]
