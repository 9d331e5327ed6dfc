"""A CSV of paths and labels as a data source."""

import logging
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.folders import split_named
from imaginefsl_jax.inputs.labelling import labelled_set
from imaginefsl_jax.inputs.locating import locate
from imaginefsl_jax.inputs.sources import FileSource
from imaginefsl_jax.inputs.text_files import Row, read_table

logger = logging.getLogger(__name__)

# Headings as `name_key` gives them, the likeliest first.
_PATH = ("path", "paths", "filepath", "filepaths", "imagepath", "imgpath", "filename", "filenames", "file", "image")
_PATH_BY_ID = ("imagename", "imagefile", "img", "picture", "photo", "imageid", "id")
_LABEL = ("classname", "labelname", "label", "labels", "class", "category", "species", "breed", "target", "tag")
_SPLIT = ("split", "subset", "set", "dataset", "partition")
_NO_LABEL = ("", "n/a", "#n/a", "nan", "null")


class _Columns(NamedTuple):
    first_row: int
    path: int
    label: int
    split: int | None


def is_table(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv"))


def tables_in(folder: str, files: Sequence[str]) -> dict[str | None, str]:
    """The tables that describe a folder: train.csv and its fellows, or else its only one (under None)."""
    tables = sorted(filter(is_table, files))
    splits = {split_named(posixpath.splitext(name)[0]): name for name in tables}
    if "train" in splits:
        return {split: storage.join(folder, name) for split, name in splits.items() if split}
    if len(tables) > 1:
        tables = [name for name in tables if "label" in name.lower()]
    return {None: storage.join(folder, tables[0])} if len(tables) == 1 else {}


def read_tables(tables: dict[str | None, str]) -> dict[str, ImageSet]:
    """The splits that the tables list. A split column, where there is one, overrides the file's name."""
    labels: dict[str, dict[str, str]] = {}
    folder = "."
    for default_split, path in tables.items():
        folder = posixpath.dirname(path) or "."
        rows = read_table(path)
        columns = _find_columns(rows)
        if columns is None and default_split in ("val", "test"):
            logger.warning("Leaving out %s, which has no labels.", path)
            continue
        if columns is None:
            raise UserError(f"Cannot tell the paths from the labels in {path}. Give it the headings path,label.")
        rows = _labelled_rows(path, rows, columns)
        found = locate(folder, [row.cells[columns.path] for row in rows], path, prefer=default_split or "")
        for row, picture in zip(rows, found, strict=True):
            split = _split_of(path, row, columns) or default_split or "train"
            label = " ".join(row.cells[columns.label].split())
            earlier = labels.setdefault(split, {}).setdefault(picture, label)
            if name_key(earlier) != name_key(label):
                raise UserError(f"{path}, line {row.line}: {picture} is both {earlier!r} and {label!r}. Keep one row.")
    if "train" not in labels:
        raise UserError(f"{abridged(list(tables.values()))} lists no training pictures. Add rows of path,label.")
    splits = {}
    for split, pictures in labels.items():
        paths = sorted(pictures, key=listing.portable)
        splits[split] = labelled_set(FileSource(folder, paths), paths, [pictures[path] for path in paths])
    return splits


def _find_columns(rows: Sequence[Row]) -> _Columns | None:
    """By the headings, which may stand under a title; otherwise by which of two columns holds file names."""
    for number, row in enumerate(rows[:20]):
        keys = [name_key(cell) for cell in row.cells]
        path, label, split = (
            next((keys.index(heading) for heading in headings if heading in keys), None)
            for headings in (_PATH + _PATH_BY_ID, _LABEL, _SPLIT)
        )
        if path is not None and label is not None:
            return _Columns(number + 1, path, label, split)
        pictures = [column for column, cell in enumerate(row.cells) if listing.has_picture_extension(cell)]
        if pictures:
            others = [column for column, cell in enumerate(row.cells) if cell and column != pictures[0]]
            if len(others) == 2 and split_named(row.cells[others[1]]):
                return _Columns(number, pictures[0], *others)
            return _Columns(number, pictures[0], others[0], None) if len(others) == 1 else None
    return None


def _labelled_rows(path: str, rows: Sequence[Row], columns: _Columns) -> list[Row]:
    headings = rows[columns.first_row - 1].cells if columns.first_row else []
    used = 1 + max(columns.path, columns.label, columns.split or 0)
    width = max(used, len(headings))
    kept, unlabelled = [], []
    for line, cells in rows[columns.first_row :]:
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line} has more cells than the first rows. Put quotes around a label with a comma."
            )
        if cells == headings:  # left by joining two files
            continue
        cells = cells + [""] * (used - len(cells))
        if not cells[columns.path]:
            raise UserError(f"{path}, line {line} has no path. Fill it in or remove the row.")
        if cells[columns.label].lower() in _NO_LABEL:
            unlabelled.append(str(line))
        else:
            kept.append(Row(line, cells))
    if unlabelled:
        logger.warning("Leaving out these lines of %s, which have no label: %s.", path, abridged(unlabelled))
    return kept


def _split_of(path: str, row: Row, columns: _Columns) -> str | None:
    if columns.split is None:
        return None
    if split := split_named(row.cells[columns.split]):
        return split
    raise UserError(f"{path}, line {row.line}: the split must be train, val or test, not {row.cells[columns.split]!r}.")
