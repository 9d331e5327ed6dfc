"""Sources of pixels: files, any other store of encoded pictures, and what a Python caller hands over."""

import os
import threading
from collections.abc import Sequence

import numpy as np
from PIL import Image

from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.pictures import Picture, read_encoded, read_picture


class EncodedSource(Source):
    """Pictures stored as JPEG, PNG and the like. A subclass gives `content` and `name`."""

    def image(self, record: int, view: int) -> Image.Image:
        return read_picture(self.content(record, view), name=self.name(record, view))

    def reduced(self, record: int, view: int, min_side: int) -> Image.Image:
        return read_picture(self.content(record, view), name=self.name(record, view), min_side=min_side)


class FileSource(EncodedSource):
    """One file a record, at a path relative to `root`."""

    def __init__(self, root: str, paths: Sequence[str]):
        self.root, self.paths = root, paths

    def name(self, record: int, view: int) -> str:
        return storage.join(self.root, self.paths[record])

    def content(self, record: int, view: int) -> bytes:
        return read_encoded(self.name(record, view))

    def signatures(self, records: np.ndarray) -> np.ndarray | None:
        if storage.is_remote(self.root):  # It would take one request a file.
            return None
        return np.array([_file_size(self.name(record, 0)) for record in records.tolist()], np.int64)


class ViewSource(FileSource):
    """Several files a record: `files[record]` holds the path of each view that exists."""

    def __init__(self, root: str, files: Sequence[Sequence[str]]):
        self.root, self.files = root, files
        self.num_views = max(map(len, files), default=1)

    def name(self, record: int, view: int) -> str:
        return storage.join(self.root, self.files[record][view % self.views(record)])

    def views(self, record: int) -> int:
        return len(self.files[record])


class ItemSource(Source):
    """Paths, encoded bytes, PIL images and arrays in any mixture."""

    def __init__(self, items: Sequence[Picture], names: Sequence[str]):
        self.items, self.names = items, names
        self._lock = threading.Lock()

    def image(self, record: int, view: int) -> Image.Image:
        item = self.items[record]
        if isinstance(item, Image.Image):
            with self._lock:  # It may not be loaded yet, and may be in the list twice.
                return read_picture(item, name=self.names[record])
        return read_picture(item, name=self.names[record])


class _SeparateViews(Source):
    def __init__(self, source: Source, pairs: Sequence[tuple[int, int]]):
        self.source, self.pairs = source, pairs

    def name(self, record: int, view: int) -> str:
        return self.source.name(*self.pairs[record])

    def image(self, record: int, view: int) -> Image.Image:
        return self.source.image(*self.pairs[record])

    def reduced(self, record: int, view: int, min_side: int) -> Image.Image:
        return self.source.reduced(*self.pairs[record], min_side)


def separate_views(images: ImageSet) -> ImageSet:
    """Every view as an image of its own, for methods that make one pass and would see only the first."""
    if images.num_views == 1:
        return images
    records = images.records.tolist()
    rows = [(row, view) for row, record in enumerate(records) for view in range(images.source.views(record))]
    source = _SeparateViews(images.source, [(records[row], view) for row, view in rows])
    ids = [f"{images.ids[row]} (view {view + 1})" for row, view in rows]
    return ImageSet.from_source(source, images.labels[[row for row, _ in rows]], images.classes, images.names, ids)


def _file_size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:  # The file is named when it is read.
        return -1
