"""Expands a glob as `glob.glob` does, except that a link back to a folder above it is not followed."""

import glob
import os
from collections.abc import Iterator


def expand(pattern: str) -> Iterator[str]:
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(pattern)
        return
    position = parts.index("**")
    start, rest = "".join(f"{part}/" for part in parts[:position]), "/".join(parts[position + 1 :]) or "*"
    for top in glob.glob(start) if start else [""]:
        for folder, trail in _folders(top):
            for match in expand(glob.escape(folder) + rest):
                if not (os.path.islink(match) and _leads_back(os.path.realpath(match), trail)):
                    yield match


def _folders(top: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """`top` and the folders under it, with a final slash, and the real paths of those that lead to each."""
    pending: list[tuple[str, tuple[str, ...]]] = [(top, (os.path.realpath(top),))]
    while pending:
        folder, trail = pending.pop()
        yield folder, trail
        for child in glob.iglob(glob.escape(folder) + "*/"):
            if not _leads_back(real := os.path.realpath(child), trail):
                pending.append((child, (*trail, real)))


def _leads_back(real: str, trail: tuple[str, ...]) -> bool:
    return any(os.path.join(visited, "").startswith(os.path.join(real, "")) for visited in trail)
