"""One range of values for all the deep pictures of a set, so that a brighter picture stays brighter."""

import dataclasses
import logging

import numpy as np

from imaginefsl_jax.devices.threads import ordered_map
from imaginefsl_jax.image_set import ImageSet, ValueRange
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.pictures import deep_samples
from imaginefsl_jax.inputs.samples import range_holding

logger = logging.getLogger(__name__)

_MOST_IMAGES = 1024  # A larger set is judged by this many, evenly spread.
_FIRST_LOOK = 64  # where even a header costs a download or a decoding
_IMAGES_PER_TASK = 16
_FEWEST_FOR_OUTLIERS = 8
_OUTLIER_REACH = 4  # times the range of the other pictures


def find_value_range(images: ImageSet) -> ValueRange | None:
    """The range that holds the content of the pictures with more than 8 bits, or None if there are none."""
    if not len(images):
        return None
    path = images.path(0)
    if (path is None or storage.is_remote(path)) and len(images) > _FIRST_LOOK and not _spans(images, _FIRST_LOOK):
        return None
    if not (spans := _spans(images, _MOST_IMAGES)):
        return None
    lows, highs, floats = zip(*spans, strict=True)
    found = range_holding(*_without_outliers(np.array(lows), np.array(highs)), all(floats))
    logger.info(
        "Pictures of more than 8 bits are scaled so that %g is black and %g is white.", *dataclasses.astuple(found)
    )
    return found


def with_value_range(images: ImageSet, value_range: ValueRange | None) -> ImageSet:
    """The same set, whose deep pictures are all scaled by `value_range`. With None each has a range of its own."""
    return dataclasses.replace(images, source=images.source.with_value_range(value_range))


def _without_outliers(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    """The extremes of the pictures, but for a rare one so far out that it would leave the others a few levels."""
    low, high = np.quantile(lows, 0.02, method="higher"), np.quantile(highs, 0.98, method="lower")
    if len(lows) >= _FEWEST_FOR_OUTLIERS and low < high:
        reach = _OUTLIER_REACH * (high - low)
        lows, highs = lows[lows >= low - reach], highs[highs <= high + reach]
    return float(lows.min()), float(highs.max())


def _spans(images: ImageSet, most: int) -> list[tuple[float, float, bool]]:
    """For each deep picture of at most `most` images: its lowest and highest value, and whether they are floats."""
    source = images.source

    def measure(records: list[int]) -> list[tuple[float, float, bool]]:
        spans = []
        pairs = [(record, view) for record in records for view in range(source.views(record))]
        for record, view in pairs:
            try:
                picture = source.undecoded(record, view)
                deep = None if picture is None else deep_samples(picture, source.name(record, view))
            except PictureError:  # Whoever uses the picture names it.
                continue
            if deep and (span := deep[0].span()):
                spans.append((*span, deep[0].colours.dtype.kind == "f"))
        return spans

    records = images.records[np.linspace(0, len(images) - 1, min(most, len(images))).round().astype(int)].tolist()
    tasks = (records[start : start + _IMAGES_PER_TASK] for start in range(0, len(records), _IMAGES_PER_TASK))
    return [span for spans in ordered_map(measure, tasks) for span in spans]
