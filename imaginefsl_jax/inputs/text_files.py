"""Text files as people type them and as Windows and spreadsheets save them."""

import csv
import functools
import io
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs import storage

logger = logging.getLogger(__name__)

DELIMITERS = "\t;,|"
# Unicode, and what Windows writes in each language. Among all that chardet knows, short files go astray.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jis_2004", "gb18030", "cp949", "big5hkscs"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")  # byte-order marks, zero-width spaces, and the end mark of DOS
_LINE_END = re.compile(r"\r\n|\r|\n")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: str | os.PathLike) -> str:
    """The text of a file in Unicode or in one of the usual code pages."""
    import chardet

    try:
        data = storage.read_bytes(storage.location(path))
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
        text = data.decode(encoding)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.") from error
    if "\0" in text:
        raise UserError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.")
    if not encoding.lower().startswith(("ascii", "utf")):
        _say_encoding(str(path), encoding)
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

    def rows_split(delimiter: str) -> int:
        rows = csv.reader(io.StringIO(text[:65536], newline=""), delimiter=delimiter, skipinitialspace=True)
        return sum(sum(bool(cell.strip()) for cell in cells) > 1 and not _is_comment(cells[0]) for cells in rows)

    delimiter = declared[1] if declared else max(DELIMITERS, key=rows_split)
    # The blank line at the end makes a quote that is left open on the last row run over two lines, like any other.
    lines = [*io.StringIO(text, newline=""), "\n"]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, done = [], 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                _check_quotes(lines[done : reader.line_num], delimiter, len(cells))
            cells = [_unescape(cell.strip()) for cell in cells]
            if any(cells) and not _is_comment(cells[0]):
                rows.append(Row(done + 1, cells))
            done = reader.line_num
    except csv.Error as error:
        raise UserError(f'{path}, line {done + 1} has a quote (") that is not closed. Close or remove it.') from error
    return rows[1:] if declared else rows


def read_json_lines(path: str | os.PathLike) -> list[Row]:
    """A file with a JSON object on each line as a table, whose first row holds the keys."""
    records = {}
    for line, text in enumerate(_LINE_END.split(read_text(path)), 1):
        if text.strip():
            try:
                records[line] = json.loads(text)
            except json.JSONDecodeError as error:
                raise UserError(f"{path}, line {line} is not valid JSON: {error.msg}. Correct the line.") from error
            if not isinstance(records[line], dict):
                raise UserError(f'{path}, line {line} must be an object, as in {{"path": "a.jpg", "label": "owl"}}.')
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    return [Row(0, keys), *(Row(line, [_cell(record.get(key)) for key in keys]) for line, record in records.items())]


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


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    stream = io.StringIO(newline="")
    csv_writer(stream).writerows(rows)
    return stream.getvalue()


@functools.cache  # A file may be read several times.
def _say_encoding(path: str, encoding: str) -> None:
    logger.warning("Reading %s as %s. If its names look wrong, save it as UTF-8.", path, encoding)


def _check_quotes(lines: list[str], delimiter: str, width: int) -> None:
    """A row may run over several lines, but not because a stray quote has swallowed the rows that follow."""
    next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    if width > 1 and all(line.count(delimiter) == width - 1 for line in lines):
        raise csv.Error("Each line is a whole row.")


def _cell(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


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
