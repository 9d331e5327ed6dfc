"""Hashes of files' contents: remembered between runs for local files, and taken from the listing for buckets.

The hash is MD5 because Google Cloud Storage lists it, so a folder and its copy in a bucket have the same hashes.
"""

import base64
import functools
import hashlib
import os
import stat
import struct
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from imaginefsl_jax.devices.threads import default_threads, ordered_map
from imaginefsl_jax.inputs import hash_cache, storage

_md5 = functools.partial(hashlib.md5, usedforsecurity=False)

# A file that changed this recently could change again and keep its times. FAT counts in steps of two seconds.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_FILES_PER_TASK = 64


def hash_files(paths: Sequence[str | None]) -> list[bytes | None]:
    """A hash for each path; None where there is no path, or no file that can be read."""
    folders: dict[str, dict[str, bytes | None]] = {}
    for path in filter(None, paths):
        cut = path.rfind("/") + 1
        folders.setdefault(path[:cut], {})[path[cut:]] = None
    remote = [folder for folder in folders if storage.is_remote(folder)]
    for folder, listed in zip(remote, ordered_map(_listed, remote), strict=True):
        folders[folder] = {name: listed.get(name) for name in folders[folder]}
    grew = False
    for folder in folders.keys() - set(remote):
        folders[folder], saved = _local(folder, folders[folder])
        grew |= saved
    if grew:
        hash_cache.trim()
    return [folders[path[: (cut := path.rfind("/") + 1)]][path[cut:]] if path else None for path in paths]


def _local(folder: str, names: Collection[str]) -> tuple[dict[str, bytes | None], bool]:
    """The hashes of these files of a folder, and whether any were new to the cache."""
    remembered, now = hash_cache.read(folder), time.time_ns()
    hashes: dict[str, bytes | None] = dict.fromkeys(names)
    unknown = []
    for name in names:
        try:
            status = os.stat(folder + name)
        except (OSError, ValueError):  # Whoever reads the file names it.
            continue
        # Unlike the time of modification, that of the last change cannot be set back.
        stamp = struct.pack("<qdqQ", status.st_size, status.st_mtime, status.st_ctime_ns, status.st_ino % 2**64)
        entry = remembered.get(key := hash_cache.key(name))
        if entry and entry.startswith(stamp):
            hashes[name] = entry[len(stamp) :]
        elif stat.S_ISREG(status.st_mode):
            unknown.append((name, key, stamp if _has_settled(status, now) else None))
    step = max(1, min(_FILES_PER_TASK, len(unknown) // default_threads()))
    tasks = ([folder + name for name, _, _ in unknown[start : start + step]] for start in range(0, len(unknown), step))
    found = (digest for digests in ordered_map(_read, tasks) for digest in digests)
    new = {}
    for (name, key, settled), digest in zip(unknown, found, strict=True):
        hashes[name] = digest
        if digest and settled:
            new[key] = settled + digest
    if new:
        hash_cache.write(folder, remembered | new)
    return hashes, bool(new)


def _has_settled(status: os.stat_result, now: int) -> bool:
    tick = _FINE_TICK_NS if status.st_ctime_ns % 10_000_000 else _COARSE_TICK_NS
    return now - status.st_ctime_ns > tick and abs(now - status.st_mtime_ns) > tick


def _read(paths: list[str]) -> list[bytes | None]:
    digests: list[bytes | None] = []
    for path in paths:
        try:
            with open(path, "rb", buffering=0) as stream:
                digest = _md5()
                while block := stream.read(2**16):
                    digest.update(block)
            digests.append(digest.digest())
        except OSError:
            digests.append(None)
    return digests


def _listed(folder: str) -> dict[str, bytes]:
    from etils.epath import backend

    bucket = backend.fsspec_backend.fs(folder)
    bucket.invalidate_cache(folder)
    try:
        objects = bucket.ls(folder, detail=True)
    except OSError:
        return {}
    return {entry["name"].rpartition("/")[2]: _from_metadata(entry) for entry in objects if entry["type"] == "file"}


def _from_metadata(entry: Mapping[str, Any]) -> bytes:
    if entry.get("md5Hash"):
        return base64.b64decode(entry["md5Hash"])
    # An object that was uploaded in parts has a CRC alone, and S3 has an ETag. Otherwise the name and times must do.
    checksum = entry.get("crc32c") or entry.get("ETag")
    return _md5(repr((entry["size"], checksum) if checksum else sorted(entry.items())).encode()).digest()
