"""Batches of uint8 crops for training and for evaluation."""

import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from imaginefsl_jax.devices.threads import ordered_map
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs import crops
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.order import index_at, random_stream
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.pipeline import count_workers, read_ahead

logger = logging.getLogger(__name__)

Batch = dict[str, np.ndarray]
Example = tuple[np.ndarray, Any]

CACHE_BYTES = 2**30
_CACHED_SET_LIMIT = 20_000  # pictures; a larger set would hit the cache too rarely to pay for it
_SUBSTITUTES = 20
_ENDLESS = 2**60


def training_batches(
    images: ImageSet,
    *,
    batch_size: int,
    size: int,
    area: tuple[float, float],
    seed: int,
    start_step: int = 0,
    views: int = 1,
    whole: bool = False,
    rows: slice = slice(None),
    threads: int | None = None,
    workers: int | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> Generator[Batch, None, None]:
    """Endless batches {"image", "label", "index"}, each a pure function of the seed and its step.

    "image" is [b, size, size, 3], or [b, views, size, size, 3] for several views: different pictures of one caption
    where the set has them, else crops of one picture. `rows` is this host's part of each global batch; it reads no
    other. A damaged picture is named in a warning and another example takes its row, until too many are damaged.
    `whole` is as in `crops.random_crop`, and `workers` as in `pipeline.count_workers`.
    """
    if not len(images):
        raise UserError("There are no training pictures. Check the data folder.")
    local_rows = range(batch_size)[rows]
    workers = count_workers(images.source, len(images) * images.num_views, workers)
    cropper = _Cropper(images, size, area, seed, views, whole, cache_bytes // max(1, workers))
    read = functools.partial(_read_row, cropper.load, batch_size, local_rows)
    numbers = range(start_step * len(local_rows), _ENDLESS)
    damaged: set[str] = set()
    with contextlib.closing(read_ahead(read, numbers, rows=len(local_rows), threads=threads, workers=workers)) as done:
        while True:
            pixels, facts = zip(*itertools.islice(done, len(local_rows)), strict=True)
            for _, errors in facts:
                _report(errors, damaged, tolerated_damage(images))
            index = np.array([index for index, _ in facts], np.int32)
            yield {"image": np.stack(pixels), "label": images.labels[index], "index": index}


def evaluation_batches(
    images: ImageSet,
    *,
    batch_size: int,
    framing: Framing,
    rows: slice = slice(None),
    on_error: Callable[[int, str], None] | None = None,
    threads: int | None = None,
    workers: int | None = None,
) -> Generator[Batch, None, None]:
    """Each image once, in order and framed, as {"image", "index", "valid"}. Padding has index 0 and is invalid.

    A damaged picture raises, unless there is an `on_error(index, message)` to tell; its row is then invalid.
    """
    local_rows = range(batch_size)[rows]
    full_batches, rest = divmod(len(images), batch_size)
    numbers = range(full_batches * len(local_rows) + sum(row < rest for row in local_rows))
    workers = count_workers(images.source, len(numbers), workers)
    load = functools.partial(_framed, images.source, images.records, framing)
    read = functools.partial(_read_row, load, batch_size, local_rows)
    with contextlib.closing(read_ahead(read, numbers, rows=len(local_rows), threads=threads, workers=workers)) as done:
        for start in range(0, len(images), batch_size):
            index = start + np.array(local_rows, np.int32)
            valid = index < len(images)
            pixels = np.zeros((len(index), framing.size, framing.size, 3), np.uint8)
            index[~valid] = 0
            for row in np.flatnonzero(valid):
                pixels[row], error = next(done)
                if error:
                    if on_error is None:
                        raise error
                    on_error(int(index[row]), str(error))
                    valid[row] = False
            yield {"image": pixels, "index": index, "valid": valid}


def check_pictures(*sets: ImageSet) -> None:
    """Reads every picture, JPEGs at 1/8 scale, and raises one error that names all that cannot be read."""

    def problems(picture: tuple[ImageSet, int]) -> list[str]:
        images, record = picture
        found = []
        for view in range(images.source.views(record)):
            try:
                images.source.reduced(record, view, 1)
            except PictureError as error:
                found.append(f"{error.name}: {error.reason}")
        return found

    pictures = ((images, record) for images in sets for record in images.records.tolist())
    damaged = list(itertools.chain.from_iterable(ordered_map(problems, pictures)))
    if damaged:
        raise UserError("These pictures cannot be read. Replace or remove them:\n  " + "\n  ".join(damaged))


def tolerated_damage(images: ImageSet) -> int:
    """How many unreadable pictures a long job works around: five, or one in a hundred if that is more."""
    return max(5, len(images) * images.num_views // 100)


def _read_row(load: Callable[[int], Example], batch_size: int, local_rows: range, number: int) -> Example:
    """A host numbers its own examples, and `load` takes a position among those of all hosts."""
    step, row = divmod(number, len(local_rows))
    return load(step * batch_size + local_rows[row])


def _framed(source: Source, records: np.ndarray, framing: Framing, index: int) -> Example:
    try:
        return framing(source.reduced_if_large(int(records[index]), 0, framing.min_side)), None
    except PictureError as error:
        return np.zeros((framing.size, framing.size, 3), np.uint8), error


def _report(errors: Sequence[PictureError], damaged: set[str], tolerated: int) -> None:
    """Names the pictures that one row of a training batch passed over, unless they are among `damaged` already."""
    for error in errors:
        if error.name not in damaged:
            damaged.add(error.name)
            logger.warning("DAMAGED PICTURE. %s Training goes on with other examples in its place.", error)
        if len(damaged) > tolerated or len(errors) == _SUBSTITUTES:
            names = abridged(sorted(damaged | {error.name for error in errors}))
            raise UserError(f"Too many pictures cannot be read: {names}. Replace or remove them, and run again.")


class _Cropper:
    """Turns a position in the training stream into crops."""

    _lock = threading.Lock()  # of the class, since a lock cannot be sent to a worker

    def __init__(
        self,
        images: ImageSet,
        size: int,
        area: tuple[float, float],
        seed: int,
        views: int,
        whole: bool,
        cache_bytes: int,
    ):
        self.source, self.records = images.source, images.records
        self.size, self.area, self.seed, self.views = size, area, seed, views
        self.min_side, self.whole = crops.side_needed(size, area), whole
        self.small_set = len(images) * images.num_views <= _CACHED_SET_LIMIT
        self.cache: dict[tuple[int, int], Image.Image] = {}
        self.cache_room = cache_bytes if self.small_set else 0

    def load(self, position: int) -> Example:
        """The crops, with the index that they are of and the errors of the damaged pictures that it stands in for."""
        rng, errors = random_stream(self.seed, 1, position), list[PictureError]()
        index = index_at(len(self.records), self.seed, position)
        while len(errors) < _SUBSTITUTES:
            try:
                return self._crops(int(self.records[index]), rng), (index, errors)
            except PictureError as error:
                errors.append(error)
                index = int(rng.integers(len(self.records)))
        shape = (self.size, self.size, 3)
        return np.zeros(shape if self.views == 1 else (self.views, *shape), np.uint8), (index, errors)

    def _crops(self, record: int, rng: np.random.Generator) -> np.ndarray:
        available = self.source.views(record)
        chosen: Sequence[int] = rng.choice(available, min(self.views, available), replace=False).tolist()
        pictures = itertools.cycle(self._picture(record, view) for view in chosen)
        cropped = [crops.random_crop(next(pictures), self.size, self.area, rng, self.whole) for _ in range(self.views)]
        return cropped[0] if self.views == 1 else np.stack(cropped)

    def _picture(self, record: int, view: int) -> Image.Image:
        if (cached := self.cache.get((record, view))) is not None:
            return cached
        image = self.source.reduced(record, view, self.min_side)
        # This depends on the set and not on what the cache holds, so that a resumed run sees the same pixels.
        if self.small_set and min(image.size) > 1.5 * self.min_side:
            image = crops.shrink(image, self.min_side)
        cost = 4 * image.width * image.height  # Pillow stores RGB in four bytes.
        with self._lock:
            # No eviction: every pass visits every picture once, so a newer picture is no likelier to be next.
            if cost <= self.cache_room and (record, view) not in self.cache:
                # A copy holds the pixels alone, and not also the bytes that they were decoded from.
                self.cache[record, view] = image.copy()
                self.cache_room -= cost
        return image
