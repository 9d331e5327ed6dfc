"""Layouts made of folders alone: one for each class, perhaps under train/val/test or view1..viewN."""

import logging
import posixpath
import re
from collections.abc import Sequence

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.labelling import check_class_count, labelled_set
from imaginefsl_jax.inputs.sources import FileSource, ViewSource

logger = logging.getLogger(__name__)

_SPLITS = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}
_FILLER = r"(?:[-_ ]?(?:set|data|images|labels|split))?"
_VIEW = re.compile(r"view[-_ ]?\d+", re.IGNORECASE)


def split_named(name: str) -> str | None:
    """Which of "train", "val" and "test" is meant by a name such as `Train`, `valid`, `test_set` or `seg_train`."""
    text = name.strip().lower()
    return next((split for split, words in _SPLITS.items() if re.fullmatch(rf"(\w+_)?({words}){_FILLER}", text)), None)


def wrapped_folder(folder: str) -> str | None:
    """The one subfolder that holds the whole set, as unzipping leaves it; None if `folder` is the set itself."""
    folders, files = listing.children(folder)
    if "config.json" in files and "images" in folders:  # A workdir: its other folders hold rejects and previews.
        return storage.join(folder, "images")
    filled = []
    for name in folders:
        if listing.has_pictures(storage.join(folder, name)):
            filled.append(name)
        if len(filled) > 1:
            return None
    if not filled or _VIEW.fullmatch(filled[0]):
        return None
    inner = storage.join(folder, filled[0])
    inner_folders = listing.children(inner)[0]
    loose = listing.pictures_among(folder, files, warn=False)
    # A cover picture or a contact sheet may lie beside a wrapper; more than that is a set of loose pictures.
    if len(loose) > 3 or not any(listing.has_pictures(storage.join(inner, name)) for name in inner_folders):
        return None
    if split_named(filled[0]) and len(folders) > 1:  # train/ beside an empty test/
        return None
    return inner


def has_class_folders(folder: str) -> bool:
    """Whether folders alone give the labels, so that a table which lies among them is not needed."""
    while inner := wrapped_folder(folder):
        folder = inner
    filled = [name for name in listing.children(folder)[0] if listing.has_pictures(storage.join(folder, name))]
    training = [name for name in filled if split_named(name) == "train"]
    if training and all(map(split_named, filled)):
        return has_class_folders(storage.join(folder, training[0]))
    return len(filled) > 1


def read_folders(root: str) -> dict[str, ImageSet]:
    """The splits under `root`; a root without split folders is all "train"."""
    folders = sorted(listing.children(root)[0])
    check_class_count(folders)
    splits = _split_folders(root, folders)
    if not splits:
        return {"train": _read_split(root, "")}
    others = [name for name in folders if name not in splits.values()]
    if others := [name for name in others if listing.has_pictures(storage.join(root, name))]:
        logger.warning("Leaving out these folders of %s, which are not train, val or test: %s.", root, abridged(others))
    return {split: _read_split(root, _unwrapped(root, name) + "/") for split, name in splits.items()}


def _split_folders(root: str, folders: Sequence[str]) -> dict[str, str]:
    named = [(split, name) for name in folders if (split := split_named(name))]
    # A class may be called "train", beside "bus" and "car"; a split has class folders of its own.
    nested = {split for split, name in named if listing.children(storage.join(root, name))[0]}
    alone = {split for split, _ in named} == {"train"}
    others = (name for name in folders if not split_named(name) and _has_own_pictures(storage.join(root, name)))
    if "train" not in nested or (alone and (len(named) > 1 or len(folders) > 2 or any(others))):
        if {"train", "test"} <= {split for split, _ in named} and len(named) == len(folders):
            raise UserError(
                f"The folders {abridged(folders)} in {root} have no class folders. Put the pictures in one folder "
                "for each class, or list paths and labels in train.csv and test.csv."
            )
        return {}
    splits: dict[str, str] = {}
    for split, name in named:
        if splits.setdefault(split, name) != name:
            raise UserError(
                f"Both {splits[split]} and {name} in {root} could be the {split} split. Rename or move one."
            )
    return splits


def _has_own_pictures(folder: str) -> bool:
    return bool(listing.pictures_among(folder, listing.children(folder)[1], warn=False))


def _unwrapped(root: str, split: str) -> str:
    """`train/train/` and `train/images/` are wrappers. Any other lone folder is the split's only class."""
    folders = listing.children(storage.join(root, split))[0]
    if len(folders) == 1 and (folders[0] == split or folders[0].lower() == "images"):
        inner = f"{split}/{folders[0]}"
        if folders[0] != "train" or listing.children(storage.join(root, inner))[0]:
            return inner
    return split


def _read_split(root: str, prefix: str) -> ImageSet:
    folder = storage.join(root, prefix).rstrip("/") or "/"
    folders = listing.children(folder)[0]
    check_class_count(folders)
    views = sorted(filter(_VIEW.fullmatch, folders), key=lambda name: listing.natural_order(name.lower()))
    if views and all(name in views or not listing.has_pictures(storage.join(folder, name)) for name in folders):
        return _read_views(root, [f"{prefix}{view}/" for view in views])
    paths = listing.list_pictures(folder)
    labels = [_class_of(path) for path in paths]
    if empty := sorted(set(folders) - set(labels)):
        logger.warning("Leaving out these folders of %s, which have no pictures: %s.", folder, abridged(empty))
    ids = [prefix + path for path in paths] if prefix else paths
    return labelled_set(FileSource(root, ids), ids, labels)


def _read_views(root: str, prefixes: Sequence[str]) -> ImageSet:
    """Files with the same path under each view's folder show one caption, whatever their extensions."""
    captions: dict[str, list[str]] = {}
    for prefix in prefixes:
        for path in listing.list_pictures(storage.join(root, prefix)):
            captions.setdefault(listing.portable(posixpath.splitext(path)[0]), []).append(prefix + path)
    keys = sorted(captions)
    files = [captions[key] for key in keys]
    if incomplete := [paths[0] for paths in files if len(paths) < len(prefixes)]:
        logger.warning(
            "%d of %d captions in %s lack some of the %d views, such as %s. They use the views they have.",
            *(len(incomplete), len(files), root, len(prefixes), incomplete[0]),
        )
    return labelled_set(ViewSource(root, files), [paths[0] for paths in files], [_class_of(key) for key in keys])


def _class_of(path: str) -> str:
    folder, slash, _ = path.partition("/")
    return folder if slash else ""
