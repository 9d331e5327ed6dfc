"""How a picture of any shape becomes the square that a model sees."""

import dataclasses
from typing import Literal

import numpy as np
from PIL import Image

from imaginefsl_jax.image_set import ValueRange

_LONGEST_WHOLE_RESIZE = 64  # times the shorter side


@dataclasses.dataclass(frozen=True)
class Framing:
    """`whole` squeezes all of the picture into the square. `centre` resizes its shorter side and keeps the middle."""

    size: int
    keeps: Literal["whole", "centre"] = "centre"
    shorter_side: int | None = None  # before the centre is cut out; by default `size`
    resampling: Literal["bicubic", "bilinear"] = "bicubic"
    rounds_down: bool = False  # transformers rounds the crop's corner down, and torchvision to the nearest even pixel

    def __post_init__(self) -> None:
        if not 0 < self.size <= (self.shorter_side or self.size):
            raise ValueError(f"cannot take a crop of {self.size} pixels from a shorter side of {self.shorter_side}")

    @property
    def min_side(self) -> int:
        """How far a decoder may reduce a picture. It averages blocks, so the last part is left to our own filter."""
        return (self.shorter_side or self.size) * 3 // 2

    def __call__(self, image: Image.Image) -> np.ndarray:
        """uint8 [size, size, 3]."""
        size, resampling = self.size, Image.Resampling[self.resampling.upper()]
        if self.keeps == "whole":
            return np.asarray(image.resize((size, size), resampling))
        short = self.shorter_side or size
        width, height = (int(short * side / min(image.size)) for side in image.size)
        left, top = ((side - size) // 2 if self.rounds_down else round((side - size) / 2) for side in (width, height))
        if max(width, height) <= _LONGEST_WHOLE_RESIZE * short:
            return np.asarray(image.resize((width, height), resampling).crop((left, top, left + size, top + size)))
        # Resizing the whole of a thin strip could take gigabytes. This differs by rounding at most.
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, min((left + size) * x, image.width), min((top + size) * y, image.height))
        return np.asarray(image.resize((size, size), resampling, box=box))

    def keeping(self, keeps: Literal["whole", "centre"]) -> "Framing":
        return self if keeps == self.keeps else Framing(self.size, keeps, resampling=self.resampling)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """All that lies between a file and a model's pixels. It is saved with the model."""

    framing: Framing
    value_range: ValueRange | None = None  # of pictures with more than 8 bits
