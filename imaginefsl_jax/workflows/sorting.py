"""Copies pictures into a folder for each class, which the user can correct and then fit on."""

import collections
import logging
import os
import posixpath
import re
import uuid
from collections.abc import Sequence

from etils import epath

from imaginefsl_jax.class_matching import UNLABELLED
from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.file_hashes import hash_files
from imaginefsl_jax.inputs.layouts import folders, segmentation
from imaginefsl_jax.inputs.layouts.split_names import split_meant

_UNKNOWN = "_unknown"
# Each run lists here the hashes of what it copied, so that a copy which the user deletes does not come back.
_COPIED = ".copied"
_MOST_BYTES = 200  # of a name, before its number and extension
# What some file system refuses, hides or drops.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*]|^[. ]|[. ]$')
_DEVICE = re.compile(r"^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))", re.IGNORECASE)
_logger = logging.getLogger(__name__)


def sort_into(folder: epath.Path, paths: Sequence[str], labels: Sequence[int], classes: Sequence[str]) -> int:
    """Copies the pictures that `folder` has never had, and returns their number. `UNLABELLED` stands for unknown."""
    present = listing.survey(str(folder)).pictures if folder.exists() else []
    had = {found.hex() for found in hash_files([storage.join(str(folder), path) for path in present]) if found}
    if (folder / _COPIED).exists():
        had.update(line for file in (folder / _COPIED).glob("*.txt") for line in file.read_text().split())
    hashes = [found.hex() if found else "" for found in hash_files(paths)]
    new = [row for row, found in enumerate(hashes) if found not in had]
    if len(new) < len(paths):
        _logger.info("Leaving out %s that %s has had before.", listing.counted(len(paths) - len(new)), folder)
    folder_of = dict(enumerate(folder_names(classes))) | {UNLABELLED: _UNKNOWN}
    # No two files share a name even in different folders, so that any of them can be moved to any other.
    names = _Names(list(map(posixpath.basename, present)))
    with progress_bar("copies", len(new), "picture") as bar:
        for row in new:
            parts, inner = os.path.splitext(posixpath.basename(paths[row])), folder / folder_of[labels[row]]
            while (target := inner / names.new(*parts)).exists():
                pass
            write_atomic(target, storage.read_bytes(paths[row]))
            bar.update(1)
    if new:
        write_atomic(folder / _COPIED / f"{uuid.uuid4().hex}.txt", "\n".join(hashes[row] for row in new))
    return len(new)


def folder_names(classes: Sequence[str]) -> list[str]:
    """For each class, a name of its own that every file system takes, and that is read back as a class."""
    wanted, names = list(map(_safe, classes)), _Names([])
    # A class that is a good name as it stands has the first claim to it.
    order = sorted(range(len(classes)), key=lambda label: wanted[label] != classes[label])
    given = {label: names.new(wanted[label]) for label in order}
    return [given[label] for label in range(len(classes))]


class _Names:
    """Gives out names that differ even where case and Unicode form are ignored."""

    def __init__(self, taken: Sequence[str]) -> None:
        self._uses = collections.Counter(map(self._key, taken))

    def new(self, stem: str, extension: str = "") -> str:
        name = first = stem + extension
        while self._uses[self._key(name)]:
            self._uses[self._key(first)] += 1
            name = f"{_shortened(stem)} ({self._uses[self._key(first)]}){extension}"
        self._uses[self._key(name)] = 1
        return name

    @staticmethod
    def _key(name: str) -> str:
        return listing.portable(name).casefold()


def _safe(label: str) -> str:
    name = _DEVICE.sub("_", _UNSAFE.sub("_", _shortened(label))) or "_"
    is_split = split_meant(name) and name.lower() not in ("train", "valid")  # Those two are read as classes.
    is_set_aside = listing.is_litter(name) or folders.NO_LABEL.fullmatch(name) or segmentation.mask_folders([name])
    return f"{name} class" if is_split or is_set_aside or segmentation.PICTURE_FOLDER.fullmatch(name) else name


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore")
