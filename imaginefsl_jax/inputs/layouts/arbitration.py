"""Decides whether the folders or a table give the labels, where a data root has both."""

import posixpath
from collections.abc import Callable, Sequence

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.layouts import columns, tables
from imaginefsl_jax.inputs.layouts.columns import Table
from imaginefsl_jax.inputs.layouts.doubts import UnclearFolders
from imaginefsl_jax.inputs.layouts.found import Layout
from imaginefsl_jax.inputs.layouts.locating import Locator


def folders_or_table(
    read_folders: Callable[[], Layout], levels: Sequence[str], label_column: str, split: str = ""
) -> Layout:
    """`levels` are a folder and the wrappers around it, outermost first. Tables may lie in any of them."""
    try:
        layout = read_folders()
    except UnclearFolders:
        if found := _listing_tables(levels, strict=True):
            return tables.read_tables(*found, label_column, split)
        raise
    classes = layout.splits["train"].classes
    # A test split may well have one class folder.
    classed = len(classes) > 1 or (len(classes) == 1 and split in ("val", "test"))
    if not (found := _listing_tables(levels, strict=not classed)):
        return layout
    if not classed or (label_column and any(_lists_pictures(table, found[1]) for table in found[0])):
        return tables.read_tables(*found, label_column, split)
    for table in found[0]:
        layout.notes += _check_agreement(table, found[1], layout)
    return layout


def _listing_tables(levels: Sequence[str], strict: bool) -> tuple[list[Table], Locator] | None:
    """The outermost tables with a column of pictures. Unless `strict`, a file that cannot be read is not one."""
    for folder in levels:
        locator = Locator(folder)
        found: list[Table] = []
        for file in tables.tables_in(folder):
            try:
                found += filter(None, [columns.open_table(file, locator)])
            except UserError:
                if strict:
                    raise
        if len(found) > 1:  # A list of classes has an id column too.
            found = [table for table in found if _lists_pictures(table, locator)] or found
        if found:
            return found, locator
    return None


def _lists_pictures(table: Table, locator: Locator) -> bool:
    cells = table.column(table.path)[:200]
    return 2 * sum(bool(locator.candidates(cell)) for cell in cells) >= len(cells) > 0


def _check_agreement(table: Table, locator: Locator, layout: Layout) -> list[str]:
    """Refuses a table that sorts the pictures in another way than their folders do."""
    classes = {
        posixpath.normpath(images.source.name(record, 0)): images.classes[label]
        for images in layout.splits.values()
        for record, label in zip(images.records.tolist(), images.labels.tolist(), strict=True)
        if label >= 0
    }
    rows, folders = [], []
    for row in table.rows:
        found = locator.candidates(row.cells[table.path])
        if len(found) == 1 and (label := classes.get(posixpath.normpath(storage.join(locator.folder, found[0])))):
            rows.append(row)
            folders.append(label)
    if 2 * len(rows) < len(table.rows) or not rows:
        if _lists_pictures(table, locator) and any(map(columns.could_be_labels, map(table.column, table.others()))):
            return [f"{table.file} is not read. If it labels a split, move it into that split's folder."]
        return []
    table = Table(table.file, table.headings, rows, table.path)
    try:
        labels = columns.labels_of(table, "")
    except UserError:  # Several marks on a row are attributes.
        labels = None
    cells = [table.column(number) for number in table.others()]
    unread = f"{table.file} is not read, since the folders give the classes. To use it, give it as the root."
    for column in [labels, *cells] if labels else cells:
        same = sum(name_key(cell) == name_key(folder) for cell, folder in zip(column, folders, strict=True))
        if 2 * same > len(rows) or (columns.same_grouping(column, folders) and (column == labels or not labels)):
            return [unread]
    if (table.has_label_heading() and labels and len(set(labels)) < len(rows)) or any(
        map(columns.could_be_labels, cells)
    ):
        raise UserError(
            f"{table.file} sorts the pictures in another way than the folders {abridged(sorted(set(folders)), 4)} do. "
            f"Its columns are: {abridged([heading or '(no heading)' for heading in table.headings], 30)}. "
            "Name the one with the labels in data.label_column or give the table as the root. "
            "If the folders are the classes, move the table elsewhere."
        )
    return [unread]
