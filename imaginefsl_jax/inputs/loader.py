"""Batches of uint8 crops for training and for evaluation."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Generator, Sequence

import numpy as np
from PIL import Image

from imaginefsl_jax.devices.threads import default_threads, ordered_map
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import crops
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.order import indices_at, random_stream
from imaginefsl_jax.inputs.picture_errors import PictureError

logger = logging.getLogger(__name__)

Batch = dict[str, np.ndarray]

CACHE_BYTES = 2**30
_CACHED_SET_LIMIT = 20_000  # pictures; a larger set would hit the cache too rarely to pay for it
_BATCHES_AHEAD = 2
_ROWS_PER_TASK = 8  # enough to hide a task's overhead, and few enough that one batch occupies every thread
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
    cache_bytes: int = CACHE_BYTES,
) -> Generator[Batch, None, None]:
    """Endless batches {"image", "label", "index"}, each a pure function of the seed and its step.

    "image" is [b, size, size, 3], or [b, views, size, size, 3] for several views: different pictures of one caption
    where the set has them, else crops of one picture. `rows` is this host's part of each global batch; it reads no
    other. A damaged picture is named in a warning and another example takes its row, until too many are damaged.
    `whole` is as in `crops.random_crop`.
    """
    import grain

    if not len(images):
        raise UserError("There are no training images. Check the data folder.")
    local_rows = np.arange(batch_size)[rows]
    parts = np.array_split(local_rows, -(-len(local_rows) // _ROWS_PER_TASK))
    cropper = _Cropper(images, size, area, seed, views, whole, cache_bytes)

    def load(task: int) -> list[tuple[int, np.ndarray]]:
        step, part = divmod(task, len(parts))
        positions = step * batch_size + parts[part]
        indices = indices_at(len(images), seed, positions)
        return list(map(cropper.load, positions.tolist(), indices.tolist()))

    threads = threads or default_threads()
    options = grain.ReadOptions(threads, prefetch_buffer_size=max(_BATCHES_AHEAD * len(parts), threads))
    tasks = iter(grain.MapDataset.range(start_step * len(parts), _ENDLESS).map(load).to_iter_dataset(options))
    with contextlib.closing(tasks):
        while True:
            indices, pixels = zip(*(example for _ in parts for example in next(tasks)), strict=True)
            index = np.array(indices, np.int32)
            yield {"image": np.stack(pixels), "label": images.labels[index], "index": index}


def evaluation_batches(
    images: ImageSet,
    *,
    batch_size: int,
    framing: Framing,
    rows: slice = slice(None),
    on_error: Callable[[int, str], None] | None = None,
    threads: int | None = None,
) -> Generator[Batch, None, None]:
    """Each image once, in order and framed, as {"image", "index", "valid"}. Padding has index 0 and is invalid.

    A damaged picture raises, unless there is an `on_error(index, message)` to tell; its row is then invalid.
    """
    local_rows = range(batch_size)[rows]
    starts = range(0, len(images), batch_size)

    def load(index: int) -> np.ndarray | PictureError:
        try:
            return framing(images.source.reduced_if_large(int(images.records[index]), 0, framing.min_side))
        except PictureError as error:
            return error

    wanted = (start + row for start in starts for row in local_rows if start + row < len(images))
    with contextlib.closing(ordered_map(load, wanted, ahead=_BATCHES_AHEAD * len(local_rows), threads=threads)) as done:
        for start in starts:
            index = start + np.array(local_rows, np.int32)
            valid = index < len(images)
            pixels = np.zeros((len(index), framing.size, framing.size, 3), np.uint8)
            index[~valid] = 0
            for row in np.flatnonzero(valid):
                crop = next(done)
                if not isinstance(crop, PictureError):
                    pixels[row] = crop
                elif on_error is None:
                    raise crop
                else:
                    on_error(int(index[row]), str(crop))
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


class _Cropper:
    """Turns a position in the training stream into crops."""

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
        self.images, self.size, self.area, self.seed, self.views = images, size, area, seed, views
        self.min_side, self.whole = crops.side_needed(size, area), whole
        self.small_set = len(images) * images.num_views <= _CACHED_SET_LIMIT
        self.cache: dict[tuple[int, int], Image.Image] = {}
        self.cache_room = cache_bytes if self.small_set else 0
        self.damaged: set[str] = set()
        self.lock = threading.Lock()

    def load(self, position: int, index: int) -> tuple[int, np.ndarray]:
        """The index that was used, which is another if this one is damaged, and its crops."""
        rng = random_stream(self.seed, 1, position)
        for _ in range(_SUBSTITUTES):
            try:
                return index, self._crops(int(self.images.records[index]), rng)
            except PictureError as error:
                self._report(error)
                index = int(rng.integers(len(self.images)))
        raise self._too_many()

    def _crops(self, record: int, rng: np.random.Generator) -> np.ndarray:
        available = self.images.source.views(record)
        chosen: Sequence[int] = rng.choice(available, min(self.views, available), replace=False).tolist()
        pictures = itertools.cycle(self._picture(record, view) for view in chosen)
        cropped = [crops.random_crop(next(pictures), self.size, self.area, rng, self.whole) for _ in range(self.views)]
        return cropped[0] if self.views == 1 else np.stack(cropped)

    def _picture(self, record: int, view: int) -> Image.Image:
        if (cached := self.cache.get((record, view))) is not None:
            return cached
        image = self.images.source.reduced(record, view, self.min_side)
        # This depends on the set and not on what the cache holds, so that a resumed run sees the same pixels.
        if self.small_set and min(image.size) > 1.5 * self.min_side:
            image = crops.shrink(image, self.min_side)
        cost = 4 * image.width * image.height  # Pillow stores RGB in four bytes.
        with self.lock:
            # No eviction: every pass visits every picture once, so a newer picture is no likelier to be next.
            if cost <= self.cache_room and (record, view) not in self.cache:
                # A copy holds the pixels alone, and not also the bytes that they were decoded from.
                self.cache[record, view] = image.copy()
                self.cache_room -= cost
        return image

    def _report(self, error: PictureError) -> None:
        with self.lock:
            if error.name not in self.damaged:
                self.damaged.add(error.name)
                logger.warning("DAMAGED PICTURE. %s Training goes on with other examples in its place.", error)
        if len(self.damaged) > tolerated_damage(self.images):
            raise self._too_many() from error

    def _too_many(self) -> UserError:
        with self.lock:
            names = sorted(self.damaged)
        return UserError(f"Too many pictures cannot be read: {abridged(names)}. Replace or remove them, and run again.")
