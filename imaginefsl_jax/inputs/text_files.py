"""Text files as people type them and as Windows and spreadsheets save them."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs import storage

DELIMITERS = "\t;,|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")  # byte-order marks, zero-width spaces, and the end mark of DOS
_LINE_END = re.compile(r"\r\n|\r|\n")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: str | os.PathLike) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file."""
    import ftfy

    try:
        data = storage.read_bytes(storage.location(path))
        text, _ = ftfy.guess_bytes(data)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.") from error
    if "\0" in text:
        raise UserError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.")
    return _INVISIBLE.sub("", text).replace("\xa0", " ")


def read_lines(path: str | os.PathLike) -> list[str]:
    """The entries of a list with one on each line, without blank lines, `# comments` or a spreadsheet's quoting."""
    lines = (line.strip().rstrip(",;\t ") for line in _LINE_END.split(read_text(path)))
    entries = (_unquote(line) for line in lines if not _is_comment(line))
    return [unicodedata.normalize("NFC", entry) for entry in entries if entry]


def read_json(path: str | os.PathLike) -> Any:
    """A JSON file's value. A key that appears twice is an error, since one of its values would be lost."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) != value:
                raise UserError(f"{path} has the key {key!r} twice. Keep one.")
        return found

    try:
        return json.loads(read_text(path), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            "Use straight double quotes, no comments, and no comma after the last item."
        ) from error


def read_table(path: str | os.PathLike) -> list[Row]:
    """The rows that are not blank, with cells trimmed, of a table separated by tabs, semicolons, commas or bars."""
    text = read_text(path)
    declared = re.match(r'"?sep=(.)"?[\r\n]', text)  # Excel's own way to state the delimiter

    def parse(part: str, delimiter: str) -> list[Row]:
        reader = csv.reader(io.StringIO(part, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = (Row(reader.line_num, [_unescape(cell.strip()) for cell in cells]) for cells in reader)
        return [row for row in rows if any(row.cells) and not _is_comment(row.cells[0])]

    def rows_split(delimiter: str) -> int:
        return sum(sum(map(bool, row.cells)) > 1 for row in parse(text[:65536], delimiter))

    try:
        rows = parse(text, declared[1] if declared else max(DELIMITERS, key=rows_split))
    except csv.Error as error:
        raise UserError(f"{path} is not a valid table ({error}). Look for a quote that is not closed.") from error
    return rows[1:] if declared else rows


class SpreadsheetWriter:
    """A CSV writer whose text cells a spreadsheet never runs as formulas: they get a leading apostrophe."""

    def __init__(self, stream: IO[str]):
        self._writer = csv.writer(stream)
        # Spreadsheets that split on semicolons or tabs would otherwise start a new cell in the middle of the text.
        self._quoting_writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)

    def writerow(self, cells: Iterable[Any]) -> None:
        row = [_escape(cell) if isinstance(cell, str) else cell for cell in cells]
        splits = any(isinstance(cell, str) and (";" in cell or "\t" in cell) for cell in row)
        (self._quoting_writer if splits else self._writer).writerow(row)

    def writerows(self, rows: Iterable[Iterable[Any]]) -> None:
        for row in rows:
            self.writerow(row)


def csv_writer(stream: IO[str]) -> SpreadsheetWriter:
    """Like `csv.writer`, and safe to open in a spreadsheet. Open the stream with `newline=""`."""
    return SpreadsheetWriter(stream)


def _escape(cell: str) -> str:
    cell = cell.encode("utf-8", "backslashreplace").decode()  # File names need not be valid UTF-8.
    return "'" + cell if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _is_comment(text: str) -> bool:
    return text.startswith("# ")  # with the space, so that "#1 seed" is an entry


def _unquote(line: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', line)
    return quoted[1].replace('""', '"').strip() if quoted else line
