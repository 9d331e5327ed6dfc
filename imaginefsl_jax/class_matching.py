"""Matches classes by name, however they are spelled."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from imaginefsl_jax.errors import UserError

UNLABELLED = -1

_SIGNS = re.compile(r"^-(?=\d)|(?<=\w) ?[-*]+(?=\)?$)")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)\D(?=\d)")


def name_key(name: str) -> str:
    """What `Sea Lake`, `sea_lake` and `SeaLake` have in common, in either Unicode form."""
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    if whole := re.fullmatch(r"(-?)0*(\d+)(\.0+)?", text):  # Spreadsheets turn 007 into 7, and 7 into 7.0.
        return whole[1] + whole[2]
    # A separator between digits stays as a mark, so that 1.5 and 15 differ.
    parts = re.split(r"""[\s_.,:;/\\|'’"()*?\-–]+""", text)
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(parts)) or text


def marks(name: str) -> tuple[str, ...]:
    """The punctuation that `name_key` drops although it has a meaning: `A-` is not `A`, and `0-5` is not `0.5`.

    First come the signs, and then what stands between digits: a point, a dash, or "" for what could be either.
    """
    text = re.sub("[–−]", "-", unicodedata.normalize("NFKC", name)).strip()
    if re.fullmatch(r"-?\d+(\.0+)?", text):
        return ("",)
    between = ({".": ".", ",": ".", "-": "-"}.get(mark, "") for mark in _BETWEEN_DIGITS.findall(text))
    return ("".join(_SIGNS.findall(text)).strip(), *between)


def match_classes(
    classes: Sequence[str], names: Sequence[str], target_classes: Sequence[str], target_names: Sequence[str]
) -> np.ndarray:
    """For each class, its position in the target or UNLABELLED. Closer kinds of match go first, one class a target."""
    exact, target_exact = ([unicodedata.normalize("NFC", c) for c in side] for side in (classes, target_classes))
    mapping = np.full(len(classes), UNLABELLED)
    for ours, theirs, key_of in (
        (exact, target_exact, str),
        (classes, target_classes, name_key),
        (classes, target_names, name_key),
        (names, target_classes, name_key),
        (names, target_names, name_key),
    ):
        if UNLABELLED not in mapping:
            break
        taken = set(mapping.tolist())
        free: dict[str, list[int]] = {}
        for position, key in enumerate(map(key_of, theirs)):
            if key and position not in taken:
                free.setdefault(key, []).append(position)
        for label in np.flatnonzero(mapping == UNLABELLED).tolist():
            alike = free.get(key_of(ours[label]), [])
            candidates = [position for position in alike if _marks_agree(ours[label], theirs[position])]
            if len(candidates) > 1:
                options = " or ".join(repr(target_classes[position]) for position in candidates)
                raise UserError(f"The class {classes[label]!r} could be {options}. Give it exactly one of those names.")
            if candidates:
                mapping[label] = candidates[0]
                alike.remove(candidates[0])
    return mapping


def _marks_agree(one: str, other: str) -> bool:
    (signs, *between), (other_signs, *other_between) = marks(one), marks(other)
    return signs == other_signs and all(a == b for a, b in zip(between, other_between, strict=False) if a and b)
