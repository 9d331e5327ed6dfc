"""Finds the pictures in a folder, and passes over what operating systems and tools leave beside them."""

import collections
import contextlib
import dataclasses
import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import own_output, storage
from imaginefsl_jax.inputs.pictures import is_picture

logger = logging.getLogger(__name__)

_PICTURES = frozenset(
    ["jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif", "avif", "jp2"]
    + ["ppm", "pgm", "pbm", "pnm"]
)
_UNSUPPORTED = {
    extension: name
    for name, extensions in {
        # Camera raw files look like TIFF, but only their thumbnail would be read.
        "camera raw": "cr2 cr3 crw nef nrw arw dng orf raf rw2 pef srw",
        "DICOM": "dcm dicom ima",
        "NIfTI": "nii",
        "FITS": "fits",
        "OpenEXR": "exr",
        "SVG": "svg",
        "EPS": "eps",
        "Photoshop": "psd",
        "JPEG XL": "jxl",
    }.items()
    for extension in extensions.split()
}
# Files that often sit beside every picture are not opened to see what they are, nor are unfinished downloads.
_OTHER = frozenset(
    ["txt", "md", "json", "jsonl", "csv", "tsv", "xml", "xmp", "aae", "mat", "npy", "npz", "db", "ini", "yaml"]
    + ["mov", "mp4", "thm", "tmp", "part", "partial", "crdownload", "bak"]
)
_LITTER = frozenset(["__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"])


@dataclasses.dataclass
class Survey:
    """What lies under a folder, as paths relative to it."""

    folder: str
    pictures: list[str] = dataclasses.field(default_factory=list)
    unsupported: dict[str, str] = dataclasses.field(default_factory=dict)  # each with the name of its format
    broken_links: list[str] = dataclasses.field(default_factory=list)
    own_output: list[str] = dataclasses.field(default_factory=list)
    other_kinds: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # by extension

    def left_out(self) -> list[str]:
        """A sentence on each kind of thing that a user might have expected among the pictures."""
        notes = []
        if self.unsupported:
            notes.append(
                f"Leaving out {counted(len(self.unsupported), 'file')} in {self.folder}, "
                f"such as {min(self.unsupported)}: {not_supported(self.unsupported.values())}"
            )
        for paths, what in ((self.broken_links, "links that lead nowhere"), (self.own_output, "output of imaginefsl")):
            if paths:
                notes.append(f"Leaving out {what} in {self.folder}: {abridged(sorted(paths))}.")
        return notes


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
    found = Survey(folder)
    pictures = _sift(folder, files, "", found)
    for note in found.left_out() if warn else ():
        logger.warning("%s", note)
    return pictures


def broken_links(folder: str, files: Iterable[str]) -> list[str]:
    """The links among `files` that lead nowhere, and by their names could have led to folders."""
    found = Survey(folder)
    _sift(folder, files, "", found)
    return found.broken_links


def survey(folder: str) -> Survey:
    """Everything under `folder`, with the pictures in an order that is the same on every machine."""
    found = Survey(folder)
    found.pictures = sorted(_walk(folder, "", found), key=portable)
    return found


def list_pictures(folder: str) -> list[str]:
    """The relative path of every picture under `folder`, apart from those in workdirs that lie below it."""
    found = survey(folder)
    for note in found.left_out():
        logger.warning("%s", note)
    return found.pictures


def has_pictures(folder: str) -> bool:
    return any(_walk(folder, "", Survey(folder)))


@storage.remembered
def filled_folders(folder: str) -> list[str]:
    """The subfolders that hold a user's pictures at any depth, in order."""
    return [name for name in sorted(children(folder)[0]) if _is_filled(folder, name)]


def no_pictures(folder: str) -> UserError:
    """The error for a folder without pictures, which says what it has instead."""
    found = survey(folder)
    if found.unsupported:
        remedy = f"It has files such as {min(found.unsupported)}, but {not_supported(found.unsupported.values())}"
    elif found.own_output:
        remedy = f"Output of imaginefsl ({abridged(sorted(found.own_output))}) is read only when given by its own path."
    else:
        kinds = [f"{count:,} .{kind}" for kind, count in found.other_kinds.most_common(3) if kind]
        remedy = f"It has only other files ({', '.join(kinds)}). " * bool(kinds)
        remedy += "Check the path; unpack any archive first."
    return UserError(f"There are no pictures in {folder}. {remedy}")


def counted(count: int, thing: str = "picture") -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def not_supported(formats: Iterable[str]) -> str:
    return f"{' and '.join(sorted(set(formats)))} files are not supported. Convert them to JPEG or PNG."


def portable(path: str) -> str:
    """A path in the one Unicode form, whichever the file system keeps."""
    return unicodedata.normalize("NFC", path)


def natural_order(text: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", text))]


def _extension(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def _is_filled(root: str, name: str) -> bool:
    folder = storage.join(root, name)
    # A glance at the first few entries spares most class folders a second listing.
    if not storage.is_remote(folder) and not any(os.path.exists(storage.join(folder, f)) for f in own_output.RECORDS):
        with contextlib.suppress(OSError), os.scandir(folder) as found:
            glanced = [entry.name for entry in itertools.islice(found, 4) if entry.is_file()]
            if any(has_picture_extension(file) and not file.startswith(".") for file in glanced):
                return True
    return any(_walk(root, f"{name}/", Survey(root)))


def _sift(folder: str, files: Iterable[str], prefix: str, others: Survey) -> list[str]:
    """The pictures among `files`. The rest are recorded in `others`."""
    pictures = []
    for name in files:
        extension = _extension(name)
        if extension in _PICTURES:
            pictures.append(prefix + name)
        elif format_name := _UNSUPPORTED.get(_extension(name.removesuffix(".gz"))):
            others.unsupported[prefix + name] = format_name
        elif extension in _OTHER:
            others.other_kinds[extension] += 1
        elif storage.is_broken_link(path := storage.join(folder, name)):
            others.broken_links.append(prefix + name)
        elif os.path.isfile(path) and is_picture(path):
            pictures.append(prefix + name)
        elif os.path.isfile(path) and _is_dicom(path):
            others.unsupported[prefix + name] = "DICOM"
        else:
            others.other_kinds[extension] += 1
    return pictures


def _is_dicom(path: str) -> bool:
    """Scanners write DICOM files without an extension."""
    try:
        with open(path, "rb") as stream:
            return stream.read(132)[128:] == b"DICM"
    except OSError:
        return False


def _walk(root: str, start: str, others: Survey) -> Iterator[str]:
    """The pictures under `root`, or under its subfolder `start`."""
    tops = (root, storage.join(root, start)) if start else (root,)
    pending = [(start, tuple(top if storage.is_remote(top) else os.path.realpath(top) for top in tops))]
    while pending:
        prefix, trail = pending.pop()
        folder = storage.join(root, prefix).rstrip("/") or "/"
        folders, files = children(folder)
        if prefix and own_output.is_workdir_or_model(folder, files):
            others.own_output.append(prefix.rstrip("/"))
            continue
        yield from _sift(folder, files, prefix, others)
        for name in folders:
            real = storage.join(trail[-1], name)
            if os.path.islink(real):
                real = os.path.realpath(real)
                # A link back up would loop, or pull the other classes into this one.
                if any(storage.join(visited, "").startswith(storage.join(real, "")) for visited in trail):
                    continue
            pending.append((f"{prefix}{name}/", (*trail, real)))
