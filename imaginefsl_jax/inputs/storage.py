"""The few file operations that inputs need, on local paths and on buckets such as gs://.

Local paths are plain strings handled by `os`: a path object per file would dominate the time to list a million.
"""

import contextlib
import contextvars
import difflib
import functools
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from imaginefsl_jax.errors import UserError

_Entries = tuple[list[str], list[str]]
_T = TypeVar("_T")
_listings: contextvars.ContextVar[dict[tuple[Callable, str], Any]] = contextvars.ContextVar("listings")


def is_remote(path: str) -> bool:
    return "://" in path


def location(path: str | os.PathLike) -> str:
    """A path as a user gave it, with `~` expanded and no final slash."""
    text = str(path) if is_remote(str(path)) else os.path.expanduser(os.fspath(path)).replace(os.sep, "/")
    return text.rstrip("/") or text


def join(folder: str, *parts: str) -> str:
    return posixpath.join(folder, *parts)


def read_bytes(path: str | os.PathLike) -> bytes:
    if is_remote(str(path)):
        return _remote(str(path)).read_bytes()
    with open(path, "rb") as stream:
        return stream.read()


def exists(path: str) -> bool:
    return _remote(path).exists() if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    return _remote(path).is_dir() if is_remote(path) else os.path.isdir(path)


def entries(folder: str) -> _Entries:
    """The names of the folders and of the files in `folder`, following links."""
    folders: list[str] = []
    files: list[str] = []
    try:
        if is_remote(folder):
            return _remote_entries(folder)
        with os.scandir(folder) as found:
            for entry in found:
                (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise UserError(
            f"Cannot list {error.filename or folder}: {error.strerror or error}. Check the path and permissions."
        ) from error
    return folders, files


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Within this block, a `remembered` function looks at each folder once."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def remembered(look: Callable[[str], _T]) -> Callable[[str], _T]:
    """Recognising a layout asks about one folder many times, which on a bucket would be a request each."""

    @functools.wraps(look)
    def remembering(folder: str) -> _T:
        listings = _listings.get({})
        if (look, folder) not in listings:
            listings[look, folder] = look(folder)
        return listings[look, folder]

    return remembering


def is_broken_link(path: str) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def same_place(first: str, second: str) -> bool:
    return os.path.realpath(location(first)) == os.path.realpath(location(second))


def nearest_hint(path: str) -> str:
    """The remedy for a path that does not exist, with a neighbour of nearly that name if there is one."""
    parent, name = posixpath.split(path)
    if not is_remote(path) and os.path.isdir(parent or ".") and os.access(parent or ".", os.R_OK):
        for close in difflib.get_close_matches(name, os.listdir(parent or "."), n=1):
            return f" Did you mean {join(parent, close)}?"
    return " Check the path." if is_remote(path) or os.path.isabs(path) else f" It was looked for in {os.getcwd()}."


@remembered
def _remote_entries(folder: str) -> _Entries:
    # Where TensorFlow is installed a path lists with it, which ends folders in a slash and asks about each file apart.
    from etils.epath.backend import fsspec_backend

    bucket = fsspec_backend.fs(folder)
    bucket.invalidate_cache(folder)
    _, folders, files = next(bucket.walk(folder, on_error="raise"))
    return folders, [name for name in files if name]  # The object that marks a folder is listed with no name.


def _remote(path: str) -> Any:
    from etils import epath

    return epath.Path(path)
