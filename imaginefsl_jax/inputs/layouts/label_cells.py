"""Reads the cells of a column of labels, and refuses those that hold several."""

import ast
import re
from collections.abc import Callable, Collection, Sequence

from imaginefsl_jax.inputs.layouts.columns import Table, several_labels

_NO_LABEL = ("", "n/a", "#n/a", "nan", "null", "no_label", "unlabeled", "unlabelled")


def single_labels(table: Table, cells: Sequence[str]) -> list[str]:
    """The label in each cell, or "" where it has none."""
    lists = {cell: _listed(cell) for cell in dict.fromkeys(cells)}
    alone = {labels[0].casefold() for labels in lists.values() if len(labels) == 1}
    several = {cell: labels for cell, labels in lists.items() if len(labels) > 1}
    several |= _joined(lists, r"\s*[|;]\s*", alone, any) | _joined(lists, r"\s*[,+&/]\s*", alone, all)
    # One name of two words may be made of other classes, as sea lion is. Under "labels" or "tags" it is a list.
    spaced = _joined(lists, " ", alone, all)
    if len(spaced) > 2 or table.headed(("labels", "tags")):
        several |= spaced
    if any(table.column(number) == cells for number in table.headed(("tags",))):
        several |= {cell: words for cell in lists if len(words := re.split(r"[\s,;|]+", cell)) > 1}
    for row, cell in zip(table.rows, cells, strict=True):
        if cell in several:
            raise several_labels(table, row.line, several[cell])
    return [lists[cell][0] if lists[cell] else "" for cell in cells]


def _joined(
    cells: Collection[str], separator: str, labels: Collection[str], enough: Callable[[list[bool]], bool]
) -> dict[str, list[str]]:
    """The cells of which `enough` parts are the labels of other rows."""
    found = {}
    for cell in cells:
        parts = [part for part in re.split(separator, cell) if part]
        known = [part.casefold() in labels for part in parts]
        if len(set(parts)) > 1 and enough(known):
            found[cell] = parts
    return found


def _listed(cell: str) -> list[str]:
    """A cell's text, or the items of a list as pandas, JSON and Label Studio write one."""
    items = [cell]
    if cell.startswith(("[", '{"choices"')):
        try:
            value = ast.literal_eval(cell)
            items = [str(item) for item in (value["choices"] if isinstance(value, dict) else value)]
        except (ValueError, SyntaxError, TypeError):
            pass  # It is a name in brackets.
    return [" ".join(item.split()) for item in items if item.lower() not in _NO_LABEL]
