"""Finds the files that a table or split file lists, although it was written on another machine."""

import functools
import os
import posixpath
import re
import urllib.parse
from collections.abc import Sequence

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.layouts.segmentation import mask_folders
from imaginefsl_jax.inputs.layouts.split_names import split_in

_WEB = re.compile(r"(https?|file)://", re.IGNORECASE)
_ELSEWHERE = re.compile(r"/|~|[a-z]:/|\.\./")


class Locator:
    """Finds pictures under one folder, which it lists only if some path is not there as written.

    Such a path may differ in case, Unicode form or slashes, lack its extension, or have other leading folders, if
    that leaves one file.
    """

    def __init__(self, folder: str):
        self.folder = folder
        self._claims: dict[str, str] = {}  # the path as it was written, for each file found so far

    @functools.cached_property
    def pictures(self) -> list[str]:
        return listing.survey(self.folder).pictures

    def locate(self, written: Sequence[str], where: str, splits: Sequence[str] = ()) -> list[str]:
        """The real path, relative to the folder, of each path in `where`. A row's split decides among several."""
        paths = [_normalised(path) for path in written]
        if storage.is_remote(self.folder) and paths and storage.exists(storage.join(self.folder, paths[0])):
            return paths  # It would take one request a file; a missing one is named when it is read.
        close = [[path] if self._is_there(path) else self._close(_folded(path)) for path in paths]
        # If other rows fit as they are, a relative path with a strange folder is a file that is missing.
        moved = not any(close)
        missing, real = [], []
        for row, (path, found) in enumerate(zip(paths, close, strict=True)):
            by_name = not found and (moved or bool(_ELSEWHERE.match(_folded(path))))
            if by_name:
                found = self._by_name(_folded(path))
            if len(found) > 1:
                found = _likeliest(found, splits[row] if splits else "")
            if len(found) > 1:
                raise UserError(
                    f"{where}: {written[row]} could be {abridged(found, 3)}. Write its path from {self.folder}."
                )
            # Two paths that only share a file name are two pictures, of which one is missing.
            if not found or (self._claims.setdefault(found[0], path) != path and by_name):
                missing.append(written[row])
            real += found
        if missing:
            raise UserError(
                f"{where} lists {len(missing):,} of {len(paths):,} pictures that are not in {self.folder}: "
                f"{abridged(missing)}. Correct the paths or remove those rows."
            )
        return real

    def candidates(self, written: str) -> list[str]:
        """The pictures that a cell could stand for."""
        path = _folded(_normalised(written))
        return self._close(path) or self._by_name(path)

    @functools.cached_property
    def _endings(self) -> dict[str, list[str]]:
        endings: dict[str, list[str]] = {}
        for path in self.pictures:
            for ending in _tails(_folded(path)):
                for key in {ending, posixpath.splitext(ending)[0]}:
                    endings.setdefault(key, []).append(path)
        return endings

    @functools.cached_property
    def _numbered(self) -> dict[str, list[str]]:
        numbered: dict[str, list[str]] = {}
        for path in self.pictures:
            if (stem := posixpath.splitext(posixpath.basename(path))[0]).isdecimal():
                numbered.setdefault(name_key(stem), []).append(path)
        return numbered

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {name for folder in set(map(posixpath.dirname, self.pictures)) for name in _folded(folder).split("/")}

    def _is_there(self, path: str) -> bool:
        return storage.is_remote(path) or os.path.isfile(storage.join(self.folder, path))

    def _close(self, path: str) -> list[str]:
        """The files whose path ends with this one, or whose whole path is the end of this one."""
        if path in self._endings:
            return self._endings[path]
        if re.fullmatch(r"\d+(\.0+)?", path):  # Spreadsheets turn the id 007 into 7 or 7.0.
            return self._numbered.get(name_key(path), [])
        for ending in _tails(path)[1:]:
            if found := [real for real in self._endings.get(ending, []) if _folded(real) == ending]:
                return found
        return []

    def _by_name(self, path: str) -> list[str]:
        """The files that share the longest ending with the path. Where cat/ exists, cat/1.jpg is never dog/1.jpg."""
        tails = _tails(path)
        if len(tails) == 1 or tails[-2].partition("/")[0] in self._folder_names:
            tails.pop()
        else:
            tails.append(re.sub(r"^[0-9a-f]{8}-", "", tails[-1]))  # Label Studio's mark on each upload
        return next((self._endings[tail] for tail in tails if tail in self._endings), [])


def _likeliest(paths: list[str], split: str) -> list[str]:
    paths = [path for path in paths if any(split_in(name)[0] == split for name in path.split("/")[:-1])] or paths
    covers = set(mask_folders([name for path in paths for name in path.split("/")[:-1]]))
    return [path for path in paths if covers.isdisjoint(path.split("/"))] or paths


def _normalised(written: str) -> str:
    path = written.strip().replace("\\", "/")
    if _WEB.match(path):  # Nothing is downloaded, but the file may be here under its name.
        path = urllib.parse.unquote(_WEB.sub("/", path).partition("?")[0])
    return path if storage.is_remote(path) else posixpath.normpath(path)


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _folded(path: str) -> str:
    return listing.portable(path).casefold()
