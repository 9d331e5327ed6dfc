"""Writes files so that a crash or a full disk leaves the old contents or the new, never a part."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from typing import IO, Any

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def open_atomic(path: epath.PathLike) -> Iterator[IO[bytes]]:
    """A binary stream whose contents take the place of `path` once the block ends without an error."""
    path = epath.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as stream:
            yield stream
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_atomic(path: epath.PathLike, contents: bytes | str) -> None:
    with open_atomic(path) as stream:
        stream.write(contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents)


def write_json(path: epath.PathLike, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
