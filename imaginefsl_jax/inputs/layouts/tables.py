"""Tables of paths and labels as a data source."""

import posixpath
from collections.abc import Sequence

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import listing, own_output, storage
from imaginefsl_jax.inputs.labelling import labelled_set, spelling_key
from imaginefsl_jax.inputs.layouts import columns
from imaginefsl_jax.inputs.layouts.columns import Table
from imaginefsl_jax.inputs.layouts.found import Layout
from imaginefsl_jax.inputs.layouts.label_cells import single_labels
from imaginefsl_jax.inputs.layouts.locating import Locator
from imaginefsl_jax.inputs.layouts.split_names import split_in
from imaginefsl_jax.inputs.sources import FileSource

KIND = "a table"


def is_table(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv", ".jsonl", ".ndjson"))


def tables_in(folder: str) -> list[str]:
    """The files that may label the pictures of a folder. Predictions, ours or a competition's sample, do not."""
    files = listing.children(folder)[1]
    ours = own_output.TABLES if own_output.is_workdir(folder, files) else ()
    names = [name for name in files if is_table(name) and name not in ours and "submission" not in name.lower()]
    return [storage.join(folder, name) for name in sorted(names)]


def read_table_file(path: str, label_column: str) -> Layout:
    """A table that is itself the data root."""
    locator = Locator(posixpath.dirname(path) or ".")
    if not (table := columns.open_table(path, locator)):
        raise UserError(f"Cannot tell the paths from the labels in {path}. Give it the headings path,label.")
    return _with_training(_read({"train": table}, locator, label_column), [table])


def read_tables(tables: Sequence[Table], locator: Locator, label_column: str, split: str = "") -> Layout:
    """The tables of one folder: train.csv and its fellows, or its only one. `split` is the folder's, if it has one."""
    chosen, notes = {}, []
    groups: dict[str, list[Table]] = {}
    for table in tables:
        groups.setdefault(split or _split_of(table) or "train", []).append(table)
    if "train" not in groups and len(tables) == 1 and not split:
        groups = {"train": list(tables)}
    for name, group in groups.items():
        labelled = [table for table in group if columns.labels_of(table, label_column) is not None]
        if labelled or name == "train":
            chosen[name] = _likeliest(labelled or group, locator.folder)
        notes += [
            f"Leaving out {table.file}, " + (f"since {chosen[name].file} is read." if name in chosen else _why(table))
            for table in group
            if table is not chosen.get(name)
        ]
    layout = _read(chosen, locator, label_column)
    listed = {path for images in layout.splits.values() for path in images.ids}
    if listed and (unlisted := [path for path in locator.pictures if path not in listed]):
        notes.append(
            f"Leaving out {listing.counted(len(unlisted))} in {locator.folder} with no label, such as {unlisted[0]}."
        )
    layout.notes += notes
    return layout if split in ("val", "test") else _with_training(layout, tables)


def _split_of(table: Table) -> str | None:
    return split_in(posixpath.splitext(posixpath.basename(table.file))[0])[0]


def _why(table: Table) -> str:
    return "in which no column is known to hold labels." if table.others() else "which has no labels."


def _likeliest(tables: Sequence[Table], folder: str) -> Table:
    tables = [table for table in tables if _split_of(table)] or tables
    tables = [table for table in tables if "label" in posixpath.basename(table.file).lower()] or tables
    if len(tables) > 1:
        names = abridged([posixpath.basename(table.file) for table in tables])
        raise UserError(f"Several tables in {folder} list its pictures: {names}. Give one as the root, or keep one.")
    return tables[0]


def _with_training(layout: Layout, tables: Sequence[Table]) -> Layout:
    if "train" not in layout.splits:
        files = abridged([table.file for table in tables])
        raise UserError(f"{files} lists no training pictures. Add rows of path,label.")
    return layout


def _read(tables: dict[str, Table], locator: Locator, label_column: str) -> Layout:
    """A split column, where there is one, overrides the split that the table stands for."""
    layout = Layout(KIND, {})
    labelled: dict[str, dict[str, str]] = {}
    for default_split, table in tables.items():
        _check_rows(table)
        if (cells := columns.labels_of(table, label_column)) is None:
            raise columns.no_labels(table, label_column)
        if not label_column:
            _check_boxes(table)
        labels = single_labels(table, cells)
        if blank := [str(row.line) for row, label in zip(table.rows, labels, strict=True) if not label]:
            layout.notes.append(f"Leaving out these lines of {table.file}, which have no label: {abridged(blank)}.")
        rows = [row for row, label in zip(table.rows, labels, strict=True) if label]
        table = Table(table.file, table.headings, rows, table.path)
        splits = columns.splits_of(table, label_column) or [default_split] * len(rows)
        pictures = locator.locate(table.column(table.path), table.file, splits)
        for row, split, picture, label in zip(rows, splits, pictures, filter(None, labels), strict=True):
            earlier = labelled.setdefault(split, {}).setdefault(picture, label)
            if earlier != label and spelling_key(earlier) != spelling_key(label):
                raise UserError(
                    f"{table.file}, line {row.line}: {picture} is both {earlier!r} and {label!r}. "
                    "A picture cannot have several labels, so keep one row."
                )
    for split, found in labelled.items():
        paths = sorted(found, key=listing.portable)
        layout.splits[split] = labelled_set(FileSource(locator.folder, paths), paths, [found[path] for path in paths])
    return layout


def _check_boxes(table: Table) -> None:
    """A classification set may give the one box of each picture. A detection set has a row for each box."""
    paths = table.column(table.path)
    if table.has_boxes() and (len(set(paths)) < len(paths) or posixpath.basename(table.file) == "_annotations.csv"):
        raise UserError(
            f"{table.file} is for object detection: its labels are boxes, not classes. Crop each box to a picture of "
            "its own or, if each picture shows one class, name the column in data.label_column."
        )


def _check_rows(table: Table) -> None:
    for line, cells in table.rows:
        if any(cells[len(table.headings) :]):
            raise UserError(
                f"{table.file}, line {line} has more cells than the first rows. "
                "Give a picture one label, and put quotes around a label with a comma."
            )
        if not cells[table.path]:
            raise UserError(f"{table.file}, line {line} has no path. Fill it in or remove the row.")
