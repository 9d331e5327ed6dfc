"""Finds the pictures in a folder, and passes over what operating systems and tools leave beside them."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.pictures import is_picture

logger = logging.getLogger(__name__)

_PICTURES = frozenset(
    ["jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif", "avif", "jp2"]
    + ["ppm", "pgm", "pbm", "pnm"]
)
# Camera raw files look like TIFF, but only their thumbnail would be read.
_UNSUPPORTED = frozenset(["cr2", "cr3", "nef", "arw", "dng", "orf", "raf", "rw2", "svg", "psd", "jxl", "dcm", "eps"])
# Files that often sit beside every picture are not opened to see what they are, nor are unfinished downloads.
_OTHER = frozenset(
    ["txt", "md", "json", "jsonl", "csv", "tsv", "xml", "xmp", "aae", "mat", "npy", "npz", "db", "ini", "yaml"]
    + ["mov", "mp4", "thm", "tmp", "part", "partial", "crdownload", "bak"]
)
_LITTER = frozenset(["__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"])


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def has_picture_extension(name: str) -> bool:
    return _extension(name) in _PICTURES


def children(folder: str) -> tuple[list[str], list[str]]:
    """The folders and the files in `folder` that are not hidden or litter, in no particular order."""
    folders, files = storage.entries(folder)
    return [name for name in folders if not is_litter(name)], [name for name in files if not name.startswith(".")]


def pictures_among(folder: str, files: Iterable[str], *, warn: bool = True) -> list[str]:
    """The names that are pictures: by their extension or, where that does not tell, by their first bytes."""
    found, unsupported = [], []
    for name in files:
        extension = _extension(name)
        if extension in _PICTURES:
            found.append(name)
        elif extension in _UNSUPPORTED:
            unsupported.append(name)
        elif extension not in _OTHER and os.path.isfile(path := storage.join(folder, name)) and is_picture(path):
            found.append(name)
    if unsupported and warn:
        logger.warning(
            "Leaving out %d files in %s, such as %s: the format is not supported. Convert them to JPEG or PNG.",
            *(len(unsupported), folder, min(unsupported)),
        )
    return found


def list_pictures(folder: str) -> list[str]:
    """The relative path of every picture under `folder`, in an order that is the same on every machine."""
    return sorted(_walk(folder, warn=True), key=portable)


def has_pictures(folder: str) -> bool:
    return any(_walk(folder, warn=False))


def portable(path: str) -> str:
    """A path in the one Unicode form, whichever the file system keeps."""
    return unicodedata.normalize("NFC", path)


def natural_order(text: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", text))]


def _extension(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def _walk(root: str, warn: bool) -> Iterator[str]:
    pending: list[tuple[str, tuple[str, ...]]] = [("", (root if storage.is_remote(root) else os.path.realpath(root),))]
    while pending:
        prefix, trail = pending.pop()
        folder = storage.join(root, prefix).rstrip("/") or "/"
        folders, files = children(folder)
        yield from (prefix + name for name in pictures_among(folder, files, warn=warn))
        for name in folders:
            real = storage.join(trail[-1], name)
            if os.path.islink(real):
                real = os.path.realpath(real)
                # A link back up would loop, or pull the other classes into this one.
                if any(storage.join(visited, "").startswith(storage.join(real, "")) for visited in trail):
                    continue
            pending.append((f"{prefix}{name}/", (*trail, real)))
