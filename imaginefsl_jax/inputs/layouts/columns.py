"""Tells which columns of a table hold the paths, the labels and the splits."""

import dataclasses
import re
from collections.abc import Sequence

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import listing
from imaginefsl_jax.inputs.layouts.locating import Locator
from imaginefsl_jax.inputs.layouts.split_names import split_meant, split_named
from imaginefsl_jax.inputs.text_files import Row, read_json_lines, read_table

# Headings as `name_key` gives them, the likeliest first.
_PATH = ("path", "paths", "filepath", "filepaths", "imagepath", "imgpath", "filename", "filenames", "file", "image")
_PATH_BY_ID = ("imagename", "imagefile", "img", "picture", "photo", "imageid", "id")
_LABEL = ("classname", "labelname", "label", "labels", "class")
_LABEL_TOO = ("category", "species", "breed", "target", "tag")
_NEVER_LABEL = ("text", "caption", "captions", "prompt", "description", "url", "objects", "bbox", "mask", "maskpath")
_BOXES = ("xmin", "bbox", "boxes", "objects", "bboxx1")
_SPLIT = ("split", "subset", "set", "dataset", "partition")
_FLAGS = {  # The splits for false and for true
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("train", "val")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage", "istrainingimg"), ("test", "train")),
    "istest": ("train", "test"),
}
_TRUTH = {"": False, "0": False, "0.0": False, "0,0": False, "false": False}
_TRUTH |= {"1": True, "1.0": True, "1,0": True, "true": True}


@dataclasses.dataclass
class Table:
    """The rows under the headings of a file that lists pictures, all at least as wide as the headings."""

    file: str
    headings: list[str]  # each is "" in a table without them
    rows: list[Row]
    path: int

    def column(self, number: int) -> list[str]:
        return [row.cells[number] for row in self.rows]

    def others(self) -> list[int]:
        """The columns, apart from the paths, that are not empty."""
        return [n for n in range(len(self.headings)) if n != self.path and any(row.cells[n] for row in self.rows)]

    def headed(self, headings: Sequence[str]) -> list[int]:
        keys = [name_key(heading) for heading in self.headings]
        return [n for heading in headings for n, key in enumerate(keys) if key == heading and n != self.path]

    def has_label_heading(self) -> bool:
        return bool(self.headed(_LABEL + _LABEL_TOO))

    def has_boxes(self) -> bool:
        return bool(self.headed(_BOXES))


def open_table(file: str, locator: Locator) -> Table | None:
    """None if no column names pictures. The headings may stand under a title, or be missing."""
    rows = read_json_lines(file) if file.lower().endswith((".jsonl", ".ndjson")) else read_table(file)
    first, headings = _headings(rows, locator)
    width = len(headings) or max((n + 1 for n, cell in enumerate(rows[first].cells) if cell) if rows else (), default=0)
    # Headings come again where two files were joined.
    body = [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows[first:] if cells != headings]
    samples = [[cell for row in body[:50] if (cell := row.cells[n])] for n in range(width)]
    keys = [name_key(heading) for heading in headings]
    by_path, by_id = ([keys.index(key) for key in group if key in keys] for group in (_PATH, _PATH_BY_ID))
    files = [n for n, cells in enumerate(samples) if cells and all(map(listing.has_picture_extension, cells[:3]))]
    local = [n for n in files if "://" not in samples[n][0]]
    if likeliest := [n for n in by_path + by_id if n in files] or by_path or local or by_id or files:
        return Table(file, headings or [""] * width, body, likeliest[0])
    for number, cells in enumerate(samples):
        if cells and len(set(cells)) == len(cells) and all(map(locator.candidates, cells)):
            return Table(file, headings or [""] * width, body, number)
    return None


def labels_of(table: Table, label_column: str) -> list[str] | None:
    """Each row's label as it is written, or None if it cannot be told which column has them."""
    if label_column:
        named = [n for n, heading in enumerate(table.headings) if heading == label_column]
        named = named or table.headed([name_key(label_column)])
        return table.column(named[0]) if len(named) == 1 else None
    splits = _split_columns(table) + table.headed(list(_FLAGS))
    others = [n for n in table.others() if n not in splits]
    if usual := [n for n in table.headed(_LABEL) if n not in splits]:
        twins = table.headed([name_key(table.headings[usual[0]])])
        return table.column(usual[0]) if all(table.column(n) == table.column(usual[0]) for n in twins) else None
    flags = [n for n in others if table.headings[n] and _holds_flags(table.column(n))]
    lesser = [n for n in table.headed(_LABEL_TOO) if n in others]
    if len(flags) > 1 and set(lesser) <= set(flags) and (labels := _one_hot(table, flags, others)):
        return labels
    if lesser:
        columns = [table.column(n) for n in lesser]
        return columns[0] if all(same_grouping(columns[0], column) for column in columns) else None
    return table.column(others[0]) if len(others) == 1 and others[0] not in table.headed(_NEVER_LABEL) else None


def splits_of(table: Table, label_column: str = "") -> list[str] | None:
    """Each row's split, if a column has them."""
    columns = [n for n in _split_columns(table) if not label_column or n not in table.headed([name_key(label_column)])]
    columns = [n for n in columns if n in table.headed(_SPLIT)][:1] or columns
    if len(columns) > 1:
        raise UserError(
            f"{table.file} has several columns of splits: {abridged([table.headings[n] for n in columns])}. "
            'Head the one to use "split".'
        )
    if not (columns := columns or table.headed(list(_FLAGS))):
        return None
    flag, splits = _FLAGS.get(name_key(table.headings[columns[0]])), []
    for line, cells in table.rows:
        cell = cells[columns[0]]
        split = flag[_TRUTH[cell.lower()]] if flag and cell.lower() in _TRUTH else _split(cell)
        if not split:
            raise UserError(f"{table.file}, line {line}: the split must be train, val or test, not {cell!r}.")
        splits.append(split)
    return splits


def no_labels(table: Table, label_column: str) -> UserError:
    """The error for a table in which `labels_of` finds none."""
    headings = abridged([heading for heading in table.headings if heading], 30)
    if not headings:
        return UserError(f"Cannot tell the paths from the labels in {table.file}. Give it the headings path,label.")
    if label_column:
        return UserError(
            f"data.label_column is {label_column!r}, but {table.file} has no single column of that name. "
            f"Its columns are: {headings}."
        )
    return UserError(
        f"Cannot tell which column of {table.file} has the labels. Its columns are: {headings}. "
        + "Boxes are not classes: each picture needs one label. " * table.has_boxes()
        + "Name the column with --config.data.label_column=NAME."
    )


def could_be_labels(cells: Sequence[str]) -> bool:
    """A few words or small numbers that come again and again, unlike sizes, dates, captions and splits."""
    values = set(cells) - {""}
    measured = all(re.fullmatch(r"[\W\d]{3,}", value) for value in values)
    return 1 < len(values) <= len(cells) / 2 and not measured and not all(map(split_meant, values))


def same_grouping(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two columns put the same rows together, as a class's number and its name do."""
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))


def _headings(rows: Sequence[Row], locator: Locator) -> tuple[int, list[str]]:
    """Where the rows of pictures begin, and the headings above them if there are any."""
    top = [row.cells for row in rows[:20]]
    wide = [number for number, cells in enumerate(top) if sum(map(bool, cells)) > 1]
    first = next((n for n in wide if any(map(listing.has_picture_extension, top[n]))), None)
    above = [n for n in wide or range(len(top)) if first is None or n < first]
    keys = {n: set(map(name_key, top[n])) for n in above}
    headed = [n for n in above if keys[n] & {*_PATH, *_PATH_BY_ID}]
    labelled = [n for n in above if keys[n] & {*_LABEL, *_LABEL_TOO}]
    if headed := [n for n in headed if n in labelled] or headed or (labelled if first else []):
        return headed[0] + 1, top[headed[0]]
    # Headings that we do not know stand just above the first row that names a picture, with or without its extension.
    named = (n for n in above if any(cell and locator.candidates(cell) for cell in top[n]))
    first = next(named, first or 0)
    return first, top[first - 1] if first - 1 in wide else []


def _split(cell: str) -> str | None:
    return split_named(cell) or split_meant(cell)


def _split_columns(table: Table) -> list[int]:
    """Those headed as such, and those that hold the names of splits under any heading."""
    found = []
    for number in table.others():
        cells = table.column(number)
        if len(values := set(cells)) > 20 and number not in table.headed(("split",)):
            continue
        # Outside a column so headed, `toy_train` is a label.
        headed = number in table.headed(_SPLIT)
        splits = {value: _split(value) if headed else split_meant(value) for value in values}
        kinds, fitting = set(splits.values()) - {None}, sum(splits[cell] is not None for cell in cells)
        if headed:
            holds = bool(kinds) or number in table.headed(("split", "partition"))
        elif number in table.headed(_LABEL + _LABEL_TOO):
            holds = fitting == len(cells) and len(kinds) > 1
        else:  # A misspelt cell is reported, and does not turn the test pictures into training pictures.
            holds = fitting == len(cells) and "train" in kinds or len(kinds) > 1 and 2 * fitting > len(cells)
            holds = holds or fitting == len(cells) and len(table.others()) > 1 and not table.headings[number]
        found += [number] * holds
    return found


def _holds_flags(cells: Sequence[str]) -> bool:
    """Whether most cells are 0 or 1, so that a mistyped one is reported and does not cost a class."""
    written = [cell.lower() in _TRUTH for cell in cells if cell]
    return 3 * sum(written) >= 2 * len(written)


def _one_hot(table: Table, flags: Sequence[int], columns: Sequence[int]) -> list[str] | None:
    """Columns of 0 and 1 with a class at the head of each. Beside other columns they may be mere attributes."""
    marked = [[table.headings[n] for n in flags if _TRUTH.get(row.cells[n].lower())] for row in table.rows]
    rest = [table.column(n) for n in columns if n not in flags]
    if rest and (0.9 * len(marked) > sum(len(names) == 1 for names in marked) or any(map(could_be_labels, rest))):
        return None
    for line, cells in table.rows:
        if odd := [n for n in flags if cells[n].lower() not in _TRUTH]:
            raise UserError(
                f"{table.file}, line {line}: {table.headings[odd[0]]} must be 0 or 1, not {cells[odd[0]]!r}."
            )
    for row, names in zip(table.rows, marked, strict=True):
        if len(names) > 1:
            raise several_labels(table, row.line, names)
    return [names[0] if names else "" for names in marked]


def several_labels(table: Table, line: int, labels: Sequence[str]) -> UserError:
    return UserError(
        f"{table.file}, line {line} gives one picture several labels: {abridged(labels)}. "
        "A picture belongs to one class, so keep one label on each row."
    )
