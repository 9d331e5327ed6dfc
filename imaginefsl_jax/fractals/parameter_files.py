"""The authors' parameter files: one CSV per category, one map per row."""

import math
from collections.abc import Sequence

import numpy as np
from etils import epath

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals.categories import DIMENSIONS, Categories
from imaginefsl_jax.inputs.text_files import read_table

MAX_FILE_MAPS = 32  # The choice of a map is unrolled when it is compiled.
_PROBABILITY_TOLERANCE = 0.02  # Allows for probabilities rounded to two decimals.


def csv_files(folder: epath.Path) -> list[epath.Path]:
    """The folder's CSV files in the authors' order, without hidden files and spreadsheets' lock files."""
    files = (path for path in folder.iterdir() if path.suffix.lower() == ".csv")
    return sorted((path for path in files if not path.name.startswith((".", "~$"))), key=lambda path: path.name)


def read_csv_categories(files: Sequence[epath.Path], seed: int) -> Categories:
    """One category per file, named after it."""
    systems = [checked_system(_read_rows(path), str(path)) for path in files]
    for path, system in zip(files, systems, strict=True):
        if system.shape[1] != systems[0].shape[1]:
            raise UserError(f"{files[0]} and {path} differ in dimension. Keep 2D and 3D files in separate folders.")
    return Categories.from_systems([path.stem for path in files], systems, seed)


def checked_system(rows: Sequence[Sequence[float]], source: str) -> np.ndarray:
    """The rows as one system, or a message about `source`."""
    if not 1 <= len(rows) <= MAX_FILE_MAPS:
        raise UserError(f"{source} holds {len(rows)} maps. A category needs 1 to {MAX_FILE_MAPS}, one a row.")
    widths = sorted({len(row) for row in rows})
    if len(widths) > 1 or widths[0] not in DIMENSIONS:
        raise UserError(
            f"{source} has rows of {' and '.join(map(str, widths))} numbers. Every row needs 7 in 2D or 13 in 3D: "
            "the matrix row by row, the offset, the probability."
        )
    system = np.array(rows, np.float64)
    probabilities = system[:, -1]
    if not (probabilities.min() >= 0 and abs(probabilities.sum() - 1) <= _PROBABILITY_TOLERANCE):
        raise UserError(
            f"{source}: the last column must hold probabilities that add up to 1, but holds {probabilities.tolist()}."
        )
    return system


def _read_rows(path: epath.Path) -> list[list[float]]:
    """The rows of numbers, after any title or header."""
    rows: list[list[float]] = []
    for line, cells in read_table(path):
        while not cells[-1]:
            cells.pop()
        numbers = [_number(cell) for cell in cells]
        bad = [cell for cell, number in zip(cells, numbers, strict=True) if not math.isfinite(number)]
        if not rows and 2 * len(bad) >= len(cells):
            letters = [cell.lower() for cell in cells if len(cell) == 1 and cell.isalpha()]
            if letters != sorted(letters):
                raise UserError(f"{path} has the columns {' '.join(letters)}. Put them in alphabetical order.")
            continue
        if bad:
            raise UserError(f"{path}, line {line}: {bad[0]!r} is not a number. Correct or remove that row.")
        rows.append(numbers)
    return rows


def _number(cell: str) -> float:
    """NaN for anything else. Parameters are about 1 in size, so a comma inside a cell is a decimal comma."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan
