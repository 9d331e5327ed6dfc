"""Unlabelled pictures to predict on: a file, a folder, a glob, or whatever a Python caller holds."""

import glob
import os
import posixpath
from collections.abc import Iterable

import numpy as np
from PIL import Image

from imaginefsl_jax.class_matching import UNLABELLED
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.pictures import Picture
from imaginefsl_jax.inputs.sources import FileSource, ItemSource


def find_images(pattern: str | os.PathLike) -> ImageSet:
    """The pictures in a file, under a folder, or matching a glob. Ids are paths that start as `pattern` does."""
    pattern = storage.location(pattern)
    if not pattern:
        raise UserError("No pictures were given. Pass a file, a folder or a glob, as in --config.images=photos/")
    if not storage.exists(pattern):  # A name with brackets in it is a glob only if no such file exists.
        if not any(mark in pattern for mark in "*?["):
            raise UserError(f"There is no file or folder {pattern}.{storage.nearest_hint(pattern)}")
        paths = _matching(pattern)
    else:
        paths = _under(pattern) if storage.is_folder(pattern) else [pattern]
    if not paths:
        raise UserError(f"There are no pictures in {pattern}. Check the path; unpack any archive first.")
    return _unlabelled(FileSource("", paths), paths)


def images_from_items(items: Picture | Iterable[Picture]) -> ImageSet:
    """One image for each path, PIL image, uint8 array or encoded bytes. A lone path may be a folder or a glob."""
    if isinstance(items, str | os.PathLike):
        return find_images(items)
    single = isinstance(items, bytes | Image.Image) or (isinstance(items, np.ndarray) and _is_one_picture(items))
    pictures: list = [items] if single else list(items)  # type: ignore[arg-type]
    pictures = [storage.location(item) if isinstance(item, str | os.PathLike) else item for item in pictures]
    ids = [item if isinstance(item, str) else f"image {number}" for number, item in enumerate(pictures)]
    return _unlabelled(ItemSource(pictures, ids), ids)


def _is_one_picture(array: np.ndarray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)


def _unlabelled(source: Source, ids: list[str]) -> ImageSet:
    return ImageSet.from_source(source, np.full(len(ids), UNLABELLED), ids=ids)


def _under(folder: str) -> list[str]:
    return [storage.join(folder, path) for path in listing.list_pictures(folder)]


def _matching(pattern: str) -> list[str]:
    if storage.is_remote(pattern):
        raise UserError(f"Globs work on local files only, not {pattern}. Give the folder.")
    written = set(pattern.split("/"))
    paths: set[str] = set()
    for match in map(storage.location, glob.iglob(pattern, recursive=True)):
        if any(listing.is_litter(part) and part not in written for part in match.split("/")):
            continue
        if os.path.isdir(match):
            paths.update(_under(match))
        elif listing.pictures_among(posixpath.dirname(match), [posixpath.basename(match)]):
            paths.add(match)
    return sorted(paths, key=listing.portable)
