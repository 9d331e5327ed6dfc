"""Tells segmentation masks from the pictures that they belong to."""

import posixpath
import re
from collections.abc import Sequence

PICTURE_FOLDER = re.compile(r"(jpe?g|png)?[-_ ]?(images?|imgs?)", re.IGNORECASE)
_SURE = r"ground[-_ ]?truths?|segmentations?(class|object)?|trimaps?|annotations?"
_MASK_FOLDER = re.compile(rf"(.*[-_ ])?(masks?|gt|segs?|labels?|{_SURE})", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[-_ .](mask|gt|seg|segmentation)([-_ ]?\d+)?$", re.IGNORECASE)
_CLUES = ("mask", "gt", "seg", "label", "truth", "trimap", "annotation")


def mask_folders(folders: Sequence[str]) -> list[str]:
    """Those of some sibling folders that hold masks. Beside `helmet` or `no_mask`, `mask` is a class."""
    if any(map(PICTURE_FOLDER.fullmatch, folders)):
        return [name for name in folders if _MASK_FOLDER.fullmatch(name)]
    return [name for name in folders if re.fullmatch(_SURE, name, re.IGNORECASE)]


def masks_among(paths: Sequence[str]) -> set[str]:
    """The masks among paths that start with their class: those beside `images/`, or named after a picture."""
    text = "\n".join(paths).lower()
    if not any(clue in text for clue in _CLUES):  # Most sets are spared the time of the rest.
        return set()
    folders = {path.rpartition("/")[0] for path in paths}
    holders, inside = set(), {}
    for folder in folders:
        parts = folder.split("/")
        for depth, part in enumerate(parts[1:], 1):
            if PICTURE_FOLDER.fullmatch(part):
                holders.add("/".join(parts[:depth]))
            elif _MASK_FOLDER.fullmatch(part):
                inside[folder] = "/".join(parts[:depth])
    suspects = {path for path in paths if path.rpartition("/")[0] in inside or _MASK_ENDING.search(_stem(path))}
    if not suspects:
        return set()
    pictures = {_subject(path) for path in paths if path not in suspects}
    return {path for path in suspects if inside.get(path.rpartition("/")[0]) in holders or _subject(path) in pictures}


def _stem(path: str) -> str:
    return path.rpartition(".")[0] or path


def _subject(path: str) -> tuple[str, str]:
    return path.partition("/")[0] if "/" in path else "", _MASK_ENDING.sub("", posixpath.basename(_stem(path)))
