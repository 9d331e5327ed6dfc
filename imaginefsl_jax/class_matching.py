"""Matches classes by name, however they are spelled."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from imaginefsl_jax.errors import UserError

UNLABELLED = -1


def name_key(name: str) -> str:
    """What `Sea Lake`, `sea_lake` and `SeaLake` have in common, in either Unicode form."""
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    if whole := re.fullmatch(r"(-?)0*(\d+)(\.0+)?", text):  # Spreadsheets turn 007 into 7, and 7 into 7.0.
        return whole[1] + whole[2]
    # A separator between digits stays as a mark, so that 1.5 and 15 differ.
    parts = re.split(r"""[\s_.,:;/\\|'’"()*?\-–]+""", text)
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(parts)) or text


def match_classes(
    classes: Sequence[str], names: Sequence[str], target_classes: Sequence[str], target_names: Sequence[str]
) -> np.ndarray:
    """For each class, its position in the target or UNLABELLED. Closer kinds of match go first, one class a target."""
    exact, target_exact = ([unicodedata.normalize("NFC", c) for c in side] for side in (classes, target_classes))
    keys, name_keys, target_keys, target_name_keys = (
        [name_key(text) for text in side] for side in (classes, names, target_classes, target_names)
    )
    mapping = np.full(len(classes), UNLABELLED)
    for ours, theirs in (
        (exact, target_exact),
        (keys, target_keys),
        (keys, target_name_keys),
        (name_keys, target_keys),
        (name_keys, target_name_keys),
    ):
        taken = set(mapping.tolist())
        free: dict[str, list[int]] = {}
        for position, key in enumerate(theirs):
            if key and position not in taken:
                free.setdefault(key, []).append(position)
        for label in np.flatnonzero(mapping == UNLABELLED).tolist():
            candidates = free.pop(ours[label], [])
            if len(candidates) > 1:
                options = " or ".join(repr(target_classes[position]) for position in candidates)
                raise UserError(f"The class {classes[label]!r} could be {options}. Give it exactly one of those names.")
            if candidates:
                mapping[label] = candidates[0]
    return mapping
