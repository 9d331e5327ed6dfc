"""Recognises which layout a data root has, and reads its splits."""

import dataclasses
import os
import posixpath

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import folders, listing, packed, split_files, storage, tables, tfds_sets
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS, KnownSet, by_alias
from imaginefsl_jax.inputs.text_files import read_lines

_NAME_FILES = ("classnames.txt", "cat_to_name.json")
_DEEPEST_WRAPPER = 16


@dataclasses.dataclass
class Layout:
    """Splits as they were found, each on its own class list."""

    splits: dict[str, ImageSet]
    known: KnownSet | None = None
    names_file: str | None = None  # one that lies with the data
    has_names: bool = False  # whether the sets' names are final


def read_layout(root: str) -> Layout:
    if not root:
        raise UserError("No data was given. Pass a folder of pictures, as in --config.data.root=photos/")
    if root.startswith(tfds_sets.PREFIX):
        return Layout(*tfds_sets.read_tfds(root.removeprefix(tfds_sets.PREFIX)))
    if not storage.exists(root):
        raise UserError(f"There is no folder {root}.{storage.nearest_hint(root)}")
    if storage.is_folder(root):
        return _read_folder(root)
    if root.lower().endswith(".json"):
        return Layout(*split_files.read_coop(root))
    if tables.is_table(root) or root.lower().endswith(".txt"):
        return Layout(tables.read_tables({None: root}))
    raise UserError(
        f"{root} is a file. Give a folder of pictures or a CSV of paths and labels; unpack an archive first."
    )


def _read_folder(folder: str) -> Layout:
    """Goes down through wrapper folders, keeping what their names and files say about the set."""
    known, names_file = None, None
    for _ in range(_DEEPEST_WRAPPER):
        files = listing.children(folder)[1]
        known = by_alias(posixpath.basename(folder if storage.is_remote(folder) else os.path.abspath(folder))) or known
        names_file = next((storage.join(folder, name) for name in _NAME_FILES if name in files), names_file)
        if layout := _read_described(folder, files):
            layout.known = layout.known or known
            return layout
        if not (inner := folders.wrapped_folder(folder)):
            break
        folder = inner
    splits = folders.read_folders(folder)
    if known is KNOWN_SETS["imagenet_v2"]:
        splits = {split: _with_imagenet_ids(images, names_file) for split, images in splits.items()}
    return Layout(splits, known, names_file)


def _read_described(folder: str, files: list[str]) -> Layout | None:
    """The layout of a folder in which a file says what the pictures are."""
    if packed.INDEX in files:
        splits, known = packed.read_packed(folder)
        return Layout(splits, known, has_names=True)
    if tfds_sets.INFO in files and "features.json" in files:
        return Layout(*tfds_sets.read_tfds(folder))
    if coop := sorted(filter(split_files.COOP_FILE.fullmatch, files)):
        if len(coop) > 1:
            raise UserError(f"{folder} has several split files: {abridged(coop)}. Give the path of one as the root.")
        return Layout(*split_files.read_coop(storage.join(folder, coop[0])))
    if split_files.AIRCRAFT_FILE in files:
        return Layout(split_files.read_aircraft(folder), KNOWN_SETS["fgvc_aircraft"])
    if (found := tables.tables_in(folder, files)) and not folders.has_class_folders(folder):
        return Layout(tables.read_tables(found))
    return None


def _with_imagenet_ids(images: ImageSet, names_file: str | None) -> ImageSet:
    """ImageNet-V2 names its folders by position in ImageNet's class list."""
    ids = [line.split()[0] for line in read_lines(names_file)] if names_file else list(KNOWN_SETS["imagenet"].classes())
    if not all(label.isdecimal() and int(label) < len(ids) for label in images.classes):
        return images
    classes = tuple(ids[int(label)] for label in images.classes)
    return dataclasses.replace(images, classes=classes, names=classes)
