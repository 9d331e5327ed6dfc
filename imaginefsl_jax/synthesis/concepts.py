"""The classes to imagine, and a folder name for each that is safe on every file system."""

import csv
import dataclasses
import io
import logging
import os
import re
from collections.abc import Mapping, Sequence

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.inputs.known_sets import by_alias, by_classes
from imaginefsl_jax.inputs.labelling import check_class_count
from imaginefsl_jax.inputs.listing import is_litter
from imaginefsl_jax.inputs.names import readable_names
from imaginefsl_jax.inputs.text_files import read_json, read_lines, read_table
from imaginefsl_jax.synthesis.draws import digest

logger = logging.getLogger(__name__)

_LONGEST_NAME = 200
_PORTABLE = re.compile(r"\w([\w .,'()+&-]{0,58}[\w)+])?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\w|lpt\w) *(\..*)?", re.IGNORECASE)
_HEADING = re.compile(r"((class|category|label)[ _]?)?names?|class(es)?|categor(y|ies)|labels?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Concept:
    label: str  # as the user wrote it
    name: str  # for prompts
    folder: str


def read_classes(source: str) -> tuple[dict[str, str], str]:
    """Each class's label and name, from a list, a data set or a benchmark's name; and which set it is, if known."""
    if not source:
        raise UserError("No classes were given. Pass a text file with one name a line: --config.classes=names.txt")
    path = storage.location(source)
    exists = path.startswith("tfds:") or storage.exists(path)
    if not exists and (known := by_alias(source)):
        return dict(known.classes()), known.name
    if not exists:
        raise UserError(f"There is no file or folder {source}.{storage.nearest_hint(path)}")
    if (labels := _listed_labels(path)) is not None:
        names = [name or label for label, name in zip(labels, readable_names(labels), strict=True)]
        known = by_classes(labels)
        return dict(zip(labels, names, strict=True)), known.name if known else ""
    dataset = open_dataset(path)
    classes = dict(zip(dataset.train.classes, dataset.train.names, strict=True))
    if unnamed := [label for label, name in classes.items() if not name]:
        raise UserError(
            f"The classes {abridged(unnamed)} of {source} do not say what to draw. Put a classnames.txt in that folder "
            "with a class and its name on each line."
        )
    return classes, dataset.name


def _listed_labels(path: str) -> list[str] | None:
    """The entries of a list of names; None if `path` is a data set."""
    suffix = os.path.splitext(path)[1].lower()
    if path.startswith("tfds:") or storage.is_folder(path):
        return None
    if suffix == ".json":
        entries = read_json(path)
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            return None
    else:
        entries = read_lines(path)
        if suffix in (".csv", ".tsv") and entries and all(sum(map(bool, row.cells)) > 1 for row in read_table(path)):
            return None
    if not any(entry.strip() for entry in entries):
        raise UserError(f"{path} lists no classes. Put one name on each line.")
    if len(entries) == 1 and re.search("[,;\t]", entries[0]):
        raise UserError(f"{path} has all its names on one line. Put one name on each line.")
    if len(entries) > 1 and _HEADING.fullmatch(entries[0].rstrip(":")):
        raise UserError(f"{path} starts with {entries[0]!r}. Remove it if it is a heading; if not, move it down.")
    if long := next((entry for entry in entries if len(entry) > _LONGEST_NAME), None):
        raise UserError(f"{path}: {long[:40]!r}... is over {_LONGEST_NAME} characters. Put one name on each line.")
    written = [" ".join(entry.split()) for entry in entries if entry.strip()]
    labels = list(dict.fromkeys(written))
    check_class_count(labels)
    if len(labels) < len(written):
        logger.warning("%s repeats %d names. Each is one class.", path, len(written) - len(labels))
    return labels


def assign_folders(labels: Sequence[str], earlier: Mapping[str, str]) -> dict[str, str]:
    """The `earlier` folders and one for each new label: the label itself, if that is safe and not taken.

    Folders count as equal when the readers of data sets would merge them, which covers file systems that ignore case.
    """
    folders = {label: folder for label, folder in earlier.items() if _PORTABLE.fullmatch(folder)}
    taken = set(map(name_key, folders.values()))
    for label in labels:
        if label not in folders:
            safe = _PORTABLE.fullmatch(label) and not (_WINDOWS_DEVICE.fullmatch(label) or is_litter(label))
            stem = "_".join(re.findall(r"[^\W_]+", label))[:40] or "class"
            folders[label] = label if safe and name_key(label) not in taken else f"{stem}-{digest(label)[:8]}"
            taken.add(name_key(folders[label]))
    return folders


def names_table(concepts: Sequence[Concept]) -> str:
    """The classnames.txt that leads from the folders back to the names."""
    stream = io.StringIO()
    csv.writer(stream, delimiter="\t", lineterminator="\n").writerows((c.folder, c.name) for c in concepts)
    return stream.getvalue()
