"""Recognises which layout a data root has, and reads its splits."""

import dataclasses
import os
import posixpath

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import listing, packed, storage
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS, by_alias
from imaginefsl_jax.inputs.layouts import split_files, tables, tfds_sets, trees, unread
from imaginefsl_jax.inputs.layouts.found import Layout
from imaginefsl_jax.inputs.text_files import read_lines

_NAME_FILES = ("classnames.txt", "cat_to_name.json")


def read_layout(root: str, label_column: str) -> Layout:
    if not root:
        raise UserError("No data was given. Pass a folder of pictures, as in --config.data.root=photos/")
    if root.startswith(tfds_sets.PREFIX):
        return _read_tfds(root.removeprefix(tfds_sets.PREFIX))
    if not storage.exists(root):
        raise UserError(f"There is no folder {root}.{storage.nearest_hint(root)}")
    if storage.is_folder(root):
        return _read_folder(root, label_column)
    if root.lower().endswith(".json"):
        return _read_coop(root)
    if tables.is_table(root) or root.lower().endswith(".txt"):
        return tables.read_table_file(root, label_column)
    raise UserError(
        unread.other_format(root)
        or f"{root} is a file. Give a folder of pictures or a CSV of paths and labels; unpack an archive first."
    )


def _read_folder(root: str, label_column: str) -> Layout:
    """Goes down through wrapper folders, keeping what their names and files say about the set."""
    known, names_file, trail, notes = None, None, [], []
    for folder in trees.levels(root):
        trail.append(folder)
        files = listing.children(folder)[1]
        known = by_alias(posixpath.basename(folder if storage.is_remote(folder) else os.path.abspath(folder))) or known
        names_file = next((storage.join(folder, name) for name in _NAME_FILES if name in files), names_file)
        if packed.INDEX in files and _lies_among_its_pictures(folder):
            notes.append(
                f"Reading the pictures in {folder}, and not the pack that was made of them. "
                f"To read the pack, move {packed.INDEX} and shards/ to a folder of their own."
            )
        elif layout := _read_described(folder, files):
            layout.known = layout.known or known
            return layout
    layout = trees.read_tree(trail, label_column)
    if known is KNOWN_SETS["imagenet_v2"]:
        layout.splits = {split: _with_imagenet_ids(images, names_file) for split, images in layout.splits.items()}
    return dataclasses.replace(layout, known=known, names_file=names_file, notes=notes + layout.notes)


def _read_described(folder: str, files: list[str]) -> Layout | None:
    """The layout of a folder in which a file says what the pictures are."""
    if packed.INDEX in files:
        return Layout("a pack", *packed.read_packed(folder), has_names=True)
    if tfds_sets.INFO in files and "features.json" in files:
        return _read_tfds(folder)
    if coop := sorted(filter(split_files.COOP_FILE.fullmatch, files)):
        if len(coop) > 1:
            raise UserError(f"{folder} has several split files: {abridged(coop)}. Give the path of one as the root.")
        return _read_coop(storage.join(folder, coop[0]))
    if split_files.AIRCRAFT_FILE in files:
        splits = split_files.read_aircraft(folder)
        return Layout("FGVC-Aircraft's lists", splits, KNOWN_SETS["fgvc_aircraft"], certain=True)
    return None


def _read_tfds(name: str) -> Layout:
    splits, known = tfds_sets.read_tfds(name)
    return Layout("a TFDS set", splits, known, certain=known is not None)


def _read_coop(path: str) -> Layout:
    splits, known = split_files.read_coop(path)
    return Layout("a split file", splits, known, certain=known is not None)


def _lies_among_its_pictures(folder: str) -> bool:
    """Whether a pack was written into the folder that it was made from. It may not hide other pictures either."""
    if not (pictures := listing.survey(folder).pictures):
        return False
    names = set(map(posixpath.basename, pictures))
    ids = [path for images in packed.read_packed(folder)[0].values() for path in images.ids]
    if 2 * sum(posixpath.basename(path) in names for path in ids) < len(ids):
        raise UserError(
            f"{folder} holds a pack and also other pictures, such as {pictures[0]}. "
            f"Move {packed.INDEX} and shards/ to a folder of their own, and give the one that you mean."
        )
    return True


def _with_imagenet_ids(images: ImageSet, names_file: str | None) -> ImageSet:
    """ImageNet-V2 names its folders by position in ImageNet's class list."""
    ids = [line.split()[0] for line in read_lines(names_file)] if names_file else list(KNOWN_SETS["imagenet"].classes())
    if not all(label.isdecimal() and int(label) < len(ids) for label in images.classes):
        return images
    classes = tuple(ids[int(label)] for label in images.classes)
    return dataclasses.replace(images, classes=classes, names=classes)
