"""Pictures that come without a layout: a file, a folder, a glob, or whatever a Python caller holds."""

import functools
import logging
import os
import posixpath
from typing import Any

import numpy as np

from imaginefsl_jax.class_matching import UNLABELLED
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs import globs, listing, own_output, storage
from imaginefsl_jax.inputs.held_items import item_name, labels_in, pictures_in
from imaginefsl_jax.inputs.labelling import check_class_count
from imaginefsl_jax.inputs.names import readable_names
from imaginefsl_jax.inputs.sources import FileSource, ItemSource

logger = logging.getLogger(__name__)


def find_images(pattern: str | os.PathLike) -> ImageSet:
    """The pictures in a file, under a folder, or matching a glob. Ids are paths that start as `pattern` does."""
    pattern = storage.location(pattern)
    if not pattern:
        raise UserError("No pictures were given. Pass a file, a folder or a glob, as in --config.images=photos/")
    if not storage.exists(pattern):  # A name with brackets in it is a glob only if no such file exists.
        if not _is_glob(pattern):
            raise UserError(f"There is no file or folder {pattern}.{storage.nearest_hint(pattern)}")
        if not (paths := _matching(pattern)):
            raise UserError(f"There are no pictures in {pattern}. Check the path; unpack any archive first.")
    elif not (paths := _under(pattern) if storage.is_folder(pattern) else [pattern]):
        raise listing.no_pictures(pattern)
    logger.info("Found %s picture%s in %s.", f"{len(paths):,}", "s" * (len(paths) > 1), pattern)
    return _unlabelled(FileSource("", paths), paths)


def images_from_items(items: Any) -> ImageSet:
    """One image for each path, open file, encoded bytes, PIL image or array. A lone path may be a folder or a glob.

    `items` is one picture, a batch as one array, or a list, a generator, a column or a data set of pictures.
    """
    if isinstance(items, str | os.PathLike):
        return find_images(items)
    pictures = pictures_in(items)
    ids = [item_name(number) for number in range(len(pictures))]
    source = ItemSource(pictures, ids)
    ids[:] = [source.path(number, 0) or name for number, name in enumerate(ids)]
    return _unlabelled(source, ids)


def labelled_items(pictures: Any, labels: Any) -> ImageSet:
    """The pictures of `images_from_items` with a label each. The classes are the labels as text, in natural order."""
    texts, images = labels_in(labels), images_from_items(pictures)
    if len(texts) != len(images):
        raise UserError(f"There are {len(images):,} pictures and {len(texts):,} labels. Give each picture one label.")
    classes = sorted(set(texts), key=lambda text: (listing.natural_order(text), text))
    check_class_count(classes)
    positions = {text: position for position, text in enumerate(classes)}
    numbers = [positions[text] for text in texts]
    return ImageSet.from_source(images.source, numbers, classes, readable_names(classes), images.ids)


def _unlabelled(source: Source, ids: list[str]) -> ImageSet:
    return ImageSet.from_source(source, np.full(len(ids), UNLABELLED), ids=ids)


def _under(folder: str) -> list[str]:
    return [storage.join(folder, path) for path in listing.list_pictures(folder)]


def _is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _is_own_output(folder: str) -> bool:
    return os.path.isdir(folder) and own_output.is_workdir_or_model(folder, own_output.RECORDS)


def _matching(pattern: str) -> list[str]:
    if storage.is_remote(pattern):
        raise UserError(f"Globs work on local files only, not {pattern}. Give the folder.")
    written = pattern.split("/")
    # A workdir is read only when it is named before the first wildcard.
    named = list(map(_is_glob, written)).index(True)
    is_own_output = functools.cache(_is_own_output)
    paths: set[str] = set()
    left_out: set[str] = set()
    for match in map(storage.location, globs.expand(pattern)):
        parts = match.split("/")
        if any(listing.is_litter(part) and part not in written for part in parts):
            continue
        folders = ("/".join(parts[: depth + 1]) for depth in range(named, len(parts)))
        if workdir := next(filter(is_own_output, folders), None):
            left_out.add(workdir)
        elif os.path.isdir(match):
            paths.update(_under(match))
        elif listing.pictures_among(posixpath.dirname(match), [posixpath.basename(match)]):
            paths.add(match)
    if left_out:
        logger.warning("Leaving out output of imaginefsl in %s: %s.", pattern, abridged(sorted(left_out)))
    return sorted(paths, key=listing.portable)
