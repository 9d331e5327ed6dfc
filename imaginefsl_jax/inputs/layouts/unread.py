"""Names the files beside the pictures that hold labels or splits in a form that is not read."""

import posixpath
import re

from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.layouts.split_names import split_in

_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls"), "an Excel workbook"),
    ".ods": "an OpenDocument spreadsheet",
    ".numbers": "a Numbers spreadsheet",
    ".parquet": "a Parquet table",
    ".feather": "a Feather table",
    ".arrow": "an Arrow table",
}
_LISTS = (".txt", ".json", ".mat", ".csv", ".tsv", ".lst")
_LABELS = re.compile(r"label|annot|truth|meta", re.IGNORECASE)
_BOX_FILE = re.compile(r".*coco.*\.json|instances_.*\.json|_?darknet\.labels|obj\.names", re.IGNORECASE)


def other_format(path: str) -> str | None:
    """What to say of a table that is not text."""
    if not (kind := _FORMATS.get(posixpath.splitext(path)[1].lower())):
        return None
    return (
        f"{path} is {kind}, which is not read. Save it as CSV in UTF-8, with the headings path,label "
        "and each picture as a file of its own."
    )


def other_tables(folder: str) -> list[str]:
    return [note for path in _files_near(folder) if (note := other_format(path))][:1]


def label_lists(folder: str) -> list[str]:
    """What to say of a file that may label the loose pictures of a folder."""
    lists = [path for path in _lists_near(folder) if _LABELS.search(_stem(path)) or split_in(_stem(path))[0]]
    remedy = f"save its file names and labels as {storage.join(folder, 'labels.csv')} with the headings path,label"
    return other_tables(folder) or [f"If {path} has the labels, {remedy}." for path in lists[:1]]


def split_lists(folder: str) -> list[str]:
    """The files that seem to divide the pictures into splits."""
    return [path for path in _lists_near(folder) if split_in(_stem(path))[0] or "split" in _stem(path).lower()]


def boxes(folder: str, depth: int = 3) -> str | None:
    """A file or folder of an object detection set: YOLO's, COCO's or Pascal VOC's."""
    folders, files = (sorted(names) for names in listing.children(folder))
    if found := next(filter(_BOX_FILE.fullmatch, files), None):
        return storage.join(folder, found)
    for name in [name for name in files if name.lower().endswith((".txt", ".xml"))][:5]:
        path = storage.join(folder, name)
        if not storage.is_broken_link(path) and re.search(
            rb"<bndbox>|\A\d+( [01]?\.\d+(e-\d+)?| [01]){3}( [01]?\.\d+)", storage.read_bytes(path)
        ):
            return path
    inner = (boxes(storage.join(folder, name), depth - 1) for name in folders[:8] if depth)
    return next(filter(None, inner), None)


def _files_near(folder: str) -> list[str]:
    """Those of the folder, and of subfolders such as meta/ that have no pictures."""
    bare = sorted(set(listing.children(folder)[0]) - set(listing.filled_folders(folder)))
    places = [folder, *(storage.join(folder, name) for name in bare[:8])]
    return [
        storage.join(place, name)
        for place in places
        for name in sorted(listing.children(place)[1])
        if not (listing.has_picture_extension(name) or name.startswith("~$"))  # Excel's lock on an open file
    ]


def _lists_near(folder: str) -> list[str]:
    return [path for path in _files_near(folder) if path.lower().endswith(_LISTS)]


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
