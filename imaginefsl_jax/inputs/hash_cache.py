"""Remembers the hashes of a folder's files in one file of the user's cache.

Such a file is replaced whole and ends with a checksum, so no locks are needed: after a race, a kill or damage, some
files are hashed again.
"""

import contextlib
import hashlib
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from imaginefsl_jax.disk import resources

MOST_BYTES = 2**29  # eight million files
_KEY, _ENTRY = 16, 48  # bytes: the hash of a name, then the file's size, times and inode, and its hash
_BLOCK = 4096  # what even the smallest file takes on a disk


def key(name: str) -> bytes:
    return hashlib.blake2s(os.fsencode(name), digest_size=_KEY).digest()


def read(folder: str) -> dict[bytes, bytes]:
    try:
        stored = _file(folder).read_bytes()
    except OSError:
        return {}
    if _checksum(stored[:-4]) != stored[-4:]:
        return {}
    starts = range(0, len(stored) - 4, _KEY + _ENTRY)
    return {stored[start : start + _KEY]: stored[start + _KEY : start + _KEY + _ENTRY] for start in starts}


def write(folder: str, entries: Mapping[bytes, bytes]) -> None:
    from imaginefsl_jax.disk.files import write_atomic

    rows = b"".join(name + entry for name, entry in entries.items())
    with contextlib.suppress(OSError):  # A cache that is read-only or full costs time and nothing else.
        write_atomic(_file(folder), rows + _checksum(rows))


def trim() -> None:
    """Deletes the files that were written longest ago, until the rest fit `MOST_BYTES`."""
    files = []
    with contextlib.suppress(OSError), os.scandir(_home()) as found:
        for entry in found:
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                files.append((entry.stat().st_mtime_ns, max(entry.stat().st_size, _BLOCK), entry.path))
    room = MOST_BYTES
    for _, size, path in sorted(files, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _home() -> Path:
    return resources.cache("file-hashes-v1")


def _file(folder: str) -> Path:
    return _home() / key(os.path.abspath(folder)).hex()


def _checksum(rows: bytes) -> bytes:
    return zlib.crc32(rows).to_bytes(4)
