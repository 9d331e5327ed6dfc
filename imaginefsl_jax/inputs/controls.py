"""OFDB's controls: real pictures with their colour, or all but their outlines, taken away."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from PIL import Image

from imaginefsl_jax.errors import check_choice
from imaginefsl_jax.image_set import ImageSet, Pairs, Picture, Source, ValueRange
from imaginefsl_jax.inputs.outlines import canny, otsu

CONTROLS = ("colour", "grey", "otsu", "canny")
# The paper refers to OpenCV for these. `cv2.Canny` has no defaults, so they are those of its tutorial.
CANNY_THRESHOLDS = (100, 200)


def with_control(images: ImageSet, control: str) -> ImageSet:
    """The same set with each picture converted at its own resolution, before any crop."""
    check_choice("data.control", control, CONTROLS)
    return images if control == "colour" else dataclasses.replace(images, source=_Converted(images.source, control))


class _Converted(Source):
    def __init__(self, source: Source, control: str) -> None:
        self.source, self.control, self.num_views = source, control, source.num_views
        self.portable = source.portable

    def views(self, record: int) -> int:
        return self.source.views(record)

    def undecoded(self, record: int, view: int) -> Picture | None:
        return self.source.undecoded(record, view)

    def with_value_range(self, value_range: ValueRange | None) -> Source:
        return _Converted(self.source.with_value_range(value_range), self.control)

    def identities(self, pairs: Pairs) -> Iterator[bytes]:
        yield self.control.encode()
        yield from self.source.identities(pairs)

    def image(self, record: int, view: int) -> Image.Image:
        levels = np.asarray(self.source.image(record, view).convert("L"))
        if self.control == "otsu":
            levels = otsu(levels)
        elif self.control == "canny":
            levels = canny(levels, *CANNY_THRESHOLDS)
        return Image.fromarray(levels).convert("RGB")
