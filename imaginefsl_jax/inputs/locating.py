"""Finds the files that a table or split file lists, although it was written on another machine."""

import os
import posixpath
from collections.abc import Sequence

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import listing, storage


def locate(folder: str, written: Sequence[str], where: str, prefer: str = "") -> list[str]:
    """The real path, relative to `folder`, of each path as `where` has it.

    A path that is not there as written may differ in case, Unicode form or slashes, lack its extension, or lack or
    add leading folders, if that leaves one file. Among several, one under a folder called `prefer` is taken.
    """
    paths = [path.strip().replace("\\", "/") for path in written]
    paths = [path if storage.is_remote(path) else posixpath.normpath(path) for path in paths]
    if storage.is_remote(folder):  # It would take one request a file; a missing one is named when it is read.
        return paths
    lost = [row for row, path in enumerate(paths) if not (storage.is_remote(path) or _is_file(folder, path))]
    if not lost:
        return paths
    endings: dict[str, list[str]] = {}
    for path in listing.list_pictures(folder):
        parts = _folded(path).split("/")
        for ending in ("/".join(parts[start:]) for start in range(len(parts))):
            for key in {ending, posixpath.splitext(ending)[0]}:
                endings.setdefault(key, []).append(path)
    missing = []
    for row in lost:
        found = _candidates(_folded(paths[row]), endings)
        if len(found) > 1:
            found = [path for path in found if prefer and _folded(path).startswith(prefer)] or found
        if len(found) > 1:
            raise UserError(f"{where}: {written[row]} could be {abridged(found, 3)}. Write its path from {folder}.")
        if found:
            paths[row] = found[0]
        else:
            missing.append(written[row])
    if missing:
        raise UserError(
            f"{where} lists {len(missing):,} of {len(paths):,} pictures that are not in {folder}: {abridged(missing)}. "
            "Correct the paths or remove those rows."
        )
    return paths


def _candidates(path: str, endings: dict[str, list[str]]) -> list[str]:
    if path in endings:
        return endings[path]
    # With another machine's folders in front, a file's whole path here must match: cat/1.jpg is never dog/1.jpg.
    parts = path.split("/")
    for ending in ("/".join(parts[start:]) for start in range(1, len(parts))):
        if found := [real for real in endings.get(ending, []) if _folded(real) == ending]:
            return found
    return []


def _is_file(folder: str, path: str) -> bool:
    return os.path.isfile(storage.join(folder, path))


def _folded(path: str) -> str:
    return listing.portable(path).casefold()
