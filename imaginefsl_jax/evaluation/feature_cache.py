"""Frozen features in the user's cache folder, so that no picture or prompt is encoded twice.

An entry is one file of tensors with a checksum, which takes its place atomically. So processes can share the folder
and be killed at any moment, and an entry that is missing or damaged is only computed again.
"""

import contextlib
import hashlib
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from imaginefsl_jax.disk import resources
from imaginefsl_jax.disk.files import write_atomic

# Raise this whenever the same name would give other features.
VERSION = 2
MOST_BYTES = 8 * 2**30
# Each subfolder keeps its own share of the limit, so that a write looks at few files.
_SUBFOLDERS = 256
_SPARE_DISK_BYTES = 2 * 2**30

Entry = dict[str, np.ndarray]


class FeatureCache:
    """The entries of one way of encoding. `name` holds everything but the input that decides them."""

    def __init__(self, *name: object) -> None:
        self._name = repr((VERSION, name))

    def get(self, key: str) -> Entry | None:
        path = self._path(key)
        try:
            contents = path.read_bytes()
        except OSError:
            return None
        if not contents[4:] or contents[:4] != _checksum(contents[4:]):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # Those that have gone unused the longest leave first.
        return safetensors.numpy.load(contents[4:])

    def put(self, key: str, entry: Entry, among: int = 1) -> None:
        """Keeps one of a set of `among` entries, unless that set would only push itself out again."""
        contents = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in entry.items()})
        if len(contents) * among > 0.75 * MOST_BYTES:
            return
        path = self._path(key)
        with contextlib.suppress(OSError):  # A folder that is read-only or full only costs time.
            path.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(path.parent).free > _SPARE_DISK_BYTES:
                write_atomic(path, _checksum(contents) + contents)
                _trim(path.parent)

    def _path(self, key: str) -> Path:
        digest = hashlib.sha256(ascii((self._name, key)).encode()).hexdigest()
        return resources.cache("features", f"{int(digest[:4], 16) % _SUBFOLDERS:02x}", digest[4:36])


def _checksum(contents: bytes) -> bytes:
    return zlib.crc32(contents).to_bytes(4)


def _trim(folder: Path) -> None:
    with os.scandir(folder) as found:
        newest_first = sorted(((entry.stat(), entry.path) for entry in found), key=lambda pair: -pair[0].st_mtime_ns)
    room = MOST_BYTES // _SUBFOLDERS
    for state, path in newest_first:
        room -= state.st_size
        if room < 0:
            os.unlink(path)
