"""Turns class labels into the words that prompts use, by rule or from a user's file."""

import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Sequence

from imaginefsl_jax.class_matching import UNLABELLED, match_classes, name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs.known_sets import class_table
from imaginefsl_jax.inputs.text_files import read_json, read_lines, read_table

logger = logging.getLogger(__name__)

_WORDNET = re.compile(r"(n\d{8})(?:[-_. ]+(.+))?")
_TABLE_ROW = re.compile(r"[^\t]*\t|[^ ,;|]*[,;|]")
_NUMBERED = re.compile(r"(\d+)([-_.) ]+)(\D.*)")
_GENERIC = "class|classe|clase|klasse|cls|category|categoria|label|lbl|type|kind|group|set|folder|new folder|dir|id"
_GENERIC += "|cluster|item|object|obj|sample|subject|person|product|sku|species|part|untitled folder"
_COUNTER = r"\d+|[a-z]|[ivx]{2,4}|zero|one|two|three|four|five|six|seven|eight|nine|ten"
_MEANINGLESS = re.compile(
    rf"[\W\d]*|[a-z]|n\d{{8}}|(?=.*\d)[\da-f-]{{12,}}|cat ?\d+|class[a-z]?|new folder|untitled folder"
    rf"|({_GENERIC})([- #(]*\d+\)?|[- ]+({_COUNTER}))"
)


def readable_names(classes: Sequence[str]) -> tuple[str, ...]:
    """A name for each class: `AnnualCrop`, `001.Black_footed_Albatross` and `n01440764` become words.

    A label that says nothing about the pictures, such as `7` or `class_a`, gets the name "".
    """
    labels = _without_numbering([unicodedata.normalize("NFC", label).strip() for label in classes])
    names = [_words(label) for label in labels]
    # c0, c1, c2 are a counter, while an A320 among other aircraft is a name.
    counted = [match for name in names if (match := re.fullmatch(r"([a-z])[- ]?(\d+)", name.lower()))]
    if len(counted) == len(names) and len({m[1] for m in counted}) == 1 and _counts_up([m[2] for m in counted]):
        return ("",) * len(names)
    return tuple("" if _MEANINGLESS.fullmatch(name.lower()) else name for name in names)


def read_names(path: str | os.PathLike, classes: Sequence[str]) -> dict[str, str]:
    """The names that a file gives to `classes`.

    It holds a class and its name on each line, or JSON {class: name}. Names alone will do where the classes are the
    numbers from 0 or from 1; other classes are never matched by position.
    """
    keys = {name_key(label) for label in classes}

    def hits(pairs: list[tuple[str, str]]) -> int:
        return sum(name_key(label) in keys for label, _ in pairs)

    if str(path).lower().endswith(".json"):
        content = read_json(path)
        listed = content if isinstance(content, list) else []
        pairs = list(content.items()) if isinstance(content, dict) else []
        if not all(isinstance(name, str) for name in (*listed, *(name for _, name in pairs))):
            raise UserError(f'{path} must map each class to one name, as in {{"class_a": "barn owl"}}.')
    else:
        # In "n01440764 tench, Tinca tinca" the comma belongs to the name, so the file may not be a table.
        listed = read_lines(path)
        pairs = _line_pairs(listed, keys)
        if hits(pairs) < len(classes) or any(_TABLE_ROW.match(line) for line in listed):
            pairs = max(_table_pairs(path, keys), pairs, key=hits)
    names = _match_list(listed, classes)
    # A name in a plain list may itself start with a class, as "7 spot ladybird" does.
    if len(names) < len(classes) or 2 * hits(pairs) >= len(classes):
        names = _match_pairs(path, pairs, classes) or names
    if not names:
        raise UserError(
            f"{path} names none of the classes ({abridged(classes)}). "
            f"Put a class and its name on each line, as in: {classes[0]},barn owl"
        )
    if unnamed := [label for label in classes if not names.get(label)]:
        logger.warning("%s gives no name for: %s.", path, abridged(unnamed))
    return {label: _spaced(name) for label, name in names.items()}


def _table_pairs(path: str | os.PathLike, keys: set[str]) -> list[tuple[str, str]]:
    """The column that holds the classes, with the other column or else the one whose heading says "name"."""
    rows = [row.cells for row in read_table(path) if sum(map(bool, row.cells)) > 1]
    columns = [column for column in itertools.zip_longest(*rows, fillvalue="") if any(column)]
    labels = max(columns, key=lambda column: len(keys & set(map(name_key, column))), default=())
    if not keys & set(map(name_key, labels)):
        return []
    others = [column for column in columns if column is not labels]
    if len(others) > 1:
        others = [column for column in others if "name" in column[0].lower()]
    if len(others) != 1:
        raise UserError(f'{path} has more than two columns. Head one "name", and put quotes around names with commas.')
    return [(label, name) for label, name in zip(labels, others[0], strict=True) if name]


def _line_pairs(lines: Sequence[str], keys: set[str]) -> list[tuple[str, str]]:
    """Splits each line after the longest class that it starts with."""
    pairs = []
    for line in lines:
        gaps = list(re.finditer(r"\s*(?:->|[:=])\s*|\s+(?:-\s+)?", line))
        known = [gap for gap in gaps if name_key(line[: gap.start()]) in keys]
        if gaps and name_key(line) not in keys:
            gap = known[-1] if known else gaps[0]
            pairs.append((line[: gap.start()], line[gap.end() :]))
    return pairs


def _match_pairs(path: str | os.PathLike, pairs: list[tuple[str, str]], classes: Sequence[str]) -> dict[str, str]:
    pairs = list(dict.fromkeys(pairs))
    labels = [label for label, _ in pairs]
    found = match_classes(labels, labels, classes, classes).tolist()
    names = {classes[label]: name for label, (_, name) in zip(found, pairs, strict=True) if label != UNLABELLED}
    if not names:
        return {}
    first = next(row for row, label in enumerate(found) if label != UNLABELLED)  # Earlier rows are headings.
    strangers = [labels[row] for row in range(first, len(found)) if found[row] == UNLABELLED]
    named = {name_key(label) for label in names}
    if twice := [label for label in strangers if name_key(label) in named]:
        raise UserError(f"{path} gives two names to {abridged(twice)}. Keep one.")
    if strangers and len(names) < len(classes):
        unnamed = [label for label in classes if label not in names]
        raise UserError(f"{path} names {abridged(strangers)} but not {abridged(unnamed)}. Check the spelling.")
    return names


def _match_list(listed: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    keys = [name_key(label) for label in classes]
    for first in (0, 1):
        if set(keys) == {str(first + offset) for offset in range(len(listed))}:
            return {label: listed[int(key) - first] for label, key in zip(classes, keys, strict=True)}
    distinct = list(dict.fromkeys(listed))
    names, rows = readable_names(distinct), match_classes(classes, classes, distinct, distinct).tolist()
    return {label: names[row] for label, row in zip(classes, rows, strict=True) if row != UNLABELLED}


def _without_numbering(labels: list[str]) -> list[str]:
    """Drops numbers that only order the classes (`01_cat`, `02_dog`), and keeps others (`5_euros`, `10_euros`)."""
    matches = [match for label in labels if (match := _NUMBERED.fullmatch(label))]
    if not labels or len(matches) < len(labels) or len({match[3] for match in matches}) < len(labels):
        # A few numbered among others: only `001.Name` is surely an index, and only if the name alone is unique.
        bare = [re.sub(r"^\d{2,}\.\s*(?=[^\W\d])", "", label) for label in labels]
        return bare if len(set(bare)) == len(bare) else labels
    if _counts_up([match[1] for match in matches]) or any("." in match[2] for match in matches):
        return [match[3] for match in matches]
    return labels


def _counts_up(digits: Sequence[str]) -> bool:
    """Whether numbers look like a counter: they run from 0 or 1 without a gap, or are padded with zeros."""
    return any(text.startswith("0") for text in digits) or set(map(int, digits)) == set(range(1, len(digits) + 1))


def _words(label: str) -> str:
    if synset := _WORDNET.fullmatch(label):
        label = synset[2] or class_table("imagenet").get(label) or class_table("wordnet").get(label, label)
    elif " " not in label:
        label = re.sub(r"(?<=\w[a-zà-ÿ])(?<!Mc)(?=[A-ZÀ-Þ])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", label)
    return _spaced(label)


def _spaced(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split())
