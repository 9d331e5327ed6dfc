"""Sources of pixels: files, any other store of encoded pictures, and what a Python caller hands over."""

import contextlib
import copy
import hashlib
import os
import threading
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from imaginefsl_jax.image_set import ImageSet, Pairs, Picture, Source, ValueRange, content_or_mark
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.file_hashes import hash_files
from imaginefsl_jax.inputs.formats import is_deep_grey
from imaginefsl_jax.inputs.pictures import DECODER_VERSION, naming_errors, read_encoded, read_picture


class DecodingSource(Source):
    """Pictures that go through `read_picture`, and so may have more than 8 bits."""

    value_range: ValueRange | None = None

    def image(self, record: int, view: int) -> Image.Image:
        return self.reduced_if_large(record, view, 0)

    def with_value_range(self, value_range: ValueRange | None) -> Source:
        scaled = copy.copy(self)
        scaled.value_range = value_range
        return scaled

    def hashes(self, pairs: Pairs) -> list[bytes | None]:
        """For each picture that is stored, a hash that follows its stored bytes."""
        return hash_files([self.path(record, view) for record, view in pairs])

    def content_keys(self, pairs: Pairs) -> list[str | None]:
        decoding = f"{DECODER_VERSION} {self.value_range} ".encode()
        return [hashlib.sha256(decoding + found).hexdigest()[:32] if found else None for found in self.hashes(pairs)]

    def identities(self, pairs: Pairs) -> Iterator[bytes]:
        yield repr(self.value_range).encode()
        for pair, found in zip(pairs, self.hashes(pairs), strict=True):
            yield found or content_or_mark(self, *pair)

    def _decoded(self, picture: Picture, record: int, view: int, min_side: int, large_only: bool) -> Image.Image:
        name = self.name(record, view)
        return read_picture(picture, name=name, min_side=min_side, large_only=large_only, value_range=self.value_range)


class EncodedSource(DecodingSource):
    """Pictures stored as JPEG, PNG and the like. A subclass gives `content` and `name`."""

    def reduced(self, record: int, view: int, min_side: int) -> Image.Image:
        return self._decoded(self.content(record, view), record, view, min_side, large_only=False)

    def reduced_if_large(self, record: int, view: int, min_side: int) -> Image.Image:
        return self._decoded(self.content(record, view), record, view, min_side, large_only=True)

    def undecoded(self, record: int, view: int) -> Picture:
        return self.path(record, view) or self.content(record, view)


class FileSource(EncodedSource):
    """One file a record, at a path relative to `root`."""

    portable = True

    def __init__(self, root: str, paths: Sequence[str]):
        self.root, self.paths = root, paths

    def name(self, record: int, view: int) -> str:
        return storage.join(self.root, self.paths[record])

    def path(self, record: int, view: int) -> str:
        return self.name(record, view)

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


class ItemSource(DecodingSource):
    """Paths, encoded bytes, PIL images and arrays in any mixture. `items` may fetch each when it is asked for."""

    _lock = threading.Lock()  # of the class, since two sets may hold the same PIL image

    def __init__(self, items: Sequence[Picture], names: Sequence[str]):
        self.items, self.names = items, names
        self.portable = isinstance(items, list) and all(isinstance(item, str) for item in items)

    def name(self, record: int, view: int) -> str:
        return self.names[record]

    def path(self, record: int, view: int) -> str | None:
        item = self.items[record] if isinstance(self.items, list) else None  # Fetching it could decode it.
        return item if isinstance(item, str) else None

    def undecoded(self, record: int, view: int) -> Picture:
        item = self.items[record]
        if isinstance(item, Image.Image) and is_deep_grey(item):
            with self._lock, naming_errors(self.names[record]):
                item.load()
        return item

    def reduced(self, record: int, view: int, min_side: int) -> Image.Image:
        return self.reduced_if_large(record, view, min_side)  # An ordinary picture trains alike in any form.

    def reduced_if_large(self, record: int, view: int, min_side: int) -> Image.Image:
        item = self.items[record]
        # A PIL image may not be loaded yet, and may be in the list twice.
        with self._lock if isinstance(item, Image.Image) else contextlib.nullcontext():
            return self._decoded(item, record, view, min_side, large_only=True)


class _SeparateViews(Source):
    def __init__(self, source: Source, pairs: Pairs):
        self.source, self.pairs, self.portable = source, pairs, source.portable

    def name(self, record: int, view: int) -> str:
        return self.source.name(*self.pairs[record])

    def image(self, record: int, view: int) -> Image.Image:
        return self.source.image(*self.pairs[record])

    def reduced(self, record: int, view: int, min_side: int) -> Image.Image:
        return self.source.reduced(*self.pairs[record], min_side)

    def reduced_if_large(self, record: int, view: int, min_side: int) -> Image.Image:
        return self.source.reduced_if_large(*self.pairs[record], min_side)

    def path(self, record: int, view: int) -> str | None:
        return self.source.path(*self.pairs[record])

    def undecoded(self, record: int, view: int) -> Picture | None:
        return self.source.undecoded(*self.pairs[record])

    def with_value_range(self, value_range: ValueRange | None) -> Source:
        return _SeparateViews(self.source.with_value_range(value_range), self.pairs)

    def content_keys(self, pairs: Pairs) -> list[str | None]:
        return self.source.content_keys([self.pairs[record] for record, _ in pairs])

    def identities(self, pairs: Pairs) -> Iterator[bytes]:
        return self.source.identities([self.pairs[record] for record, _ in pairs])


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
