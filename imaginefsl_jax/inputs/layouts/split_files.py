"""The split files of the field's benchmarks: CoOp's JSON, and FGVC-Aircraft's lists."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.known_sets import KnownSet, by_alias
from imaginefsl_jax.inputs.labelling import check_class_count
from imaginefsl_jax.inputs.layouts.locating import Locator
from imaginefsl_jax.inputs.layouts.split_names import split_named
from imaginefsl_jax.inputs.sources import FileSource
from imaginefsl_jax.inputs.text_files import read_json, read_lines

COOP_FILE = re.compile(r"split_zhou_(.+)\.json", re.IGNORECASE)
AIRCRAFT_FILE = "images_variant_train.txt"


def read_coop(path: str) -> tuple[dict[str, ImageSet], KnownSet | None]:
    """{"train" | "val" | "test": [[path, label, name], ...]}. Labels and names come from the file, not from folders."""
    content = read_json(path)
    listed = {split_named(key): rows for key, rows in content.items()} if isinstance(content, dict) else {}
    entries = {split: _checked_entries(path, split, rows) for split, rows in listed.items() if split}
    if not entries.get("train"):
        raise UserError(f'{path} is not a split file: it needs "train": [[path, label, name], ...].')
    names: dict[int, str] = {}
    for _, label, name in (entry for rows in entries.values() for entry in rows):
        if names.setdefault(label, name) != name:
            raise UserError(f"{path} calls label {label} both {names[label]!r} and {name!r}. Give it one name.")
    classes = [names[label] for label in sorted(names)]
    check_class_count(classes)
    if len(set(classes)) < len(classes):
        twice = next(name for name in classes if classes.count(name) > 1)
        raise UserError(f"{path} gives the name {twice!r} to two labels. Give each label its own name.")
    match = COOP_FILE.fullmatch(posixpath.basename(path))
    known = by_alias(match[1]) if match else None
    root = _image_root(posixpath.dirname(path) or ".", entries["train"][0][0], known)
    splits = {
        split: _listed_set(root, [(picture, name) for picture, _, name in rows], classes, path)
        for split, rows in entries.items()
    }
    return splits, known


def read_aircraft(folder: str) -> dict[str, ImageSet]:
    """variants.txt, and an `id name` on each line of images_variant_{train,val,test}.txt."""
    classes = read_lines(storage.join(folder, "variants.txt"))
    splits = {}
    for split in ("train", "val", "test"):
        if storage.exists(path := storage.join(folder, f"images_variant_{split}.txt")):
            rows = []
            for line in read_lines(path):
                picture, *name = line.split(maxsplit=1)
                if not name or name[0] not in classes:
                    raise UserError(f"{path}: {line!r} is not an id and a name from variants.txt. Correct the line.")
                rows.append((f"{picture}.jpg", name[0]))
            splits[split] = _listed_set(storage.join(folder, "images"), rows, classes, path)
    return splits


def _checked_entries(path: str, split: str, rows: Any) -> list[tuple[str, int, str]]:
    entries = []
    for row in rows if isinstance(rows, list) else [rows]:
        try:
            picture, label, name = row
            entries.append((picture.strip(), int(label), listing.portable(str(name).strip())))
        except (TypeError, ValueError, AttributeError):
            raise UserError(f"{path}: each {split} entry must be [path, label, name], not {row!r:.100}.") from None
    return entries


def _image_root(folder: str, sample: str, known: KnownSet | None) -> str:
    usual = [known.image_root] if known and known.image_root else []
    for name in (*usual, "", *sorted(listing.children(folder)[0])):
        if storage.exists(storage.join(folder, name, sample.replace("\\", "/"))):
            return storage.join(folder, name) if name else folder
    return folder


def _listed_set(root: str, rows: Sequence[tuple[str, str]], classes: Sequence[str], where: str) -> ImageSet:
    positions = {name: position for position, name in enumerate(classes)}
    paths = Locator(root).locate([picture for picture, _ in rows], where)
    return ImageSet.from_source(FileSource(root, paths), [positions[name] for _, name in rows], classes, ids=paths)
