"""A whole set as one array, so that it can live on the device."""

import contextlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from imaginefsl_jax.devices.threads import ordered_map
from imaginefsl_jax.image_set import ImageSet


class Resident(NamedTuple):
    pixels: np.ndarray  # uint8 [N, H, W, C], each picture at the top left; C is 1 if every picture is grey
    extents: np.ndarray  # int32 [N, 2], each picture's height and width


def as_one_array(images: ImageSet, *, most_bytes: float, longest_side: int, shrink: bool) -> Resident | None:
    """The pictures in one array, or None as soon as that proves to need more than `most_bytes`.

    A picture beyond `longest_side` would make every crop pay for its size: it is shrunk if `shrink` allows, and
    otherwise the result is None too.
    """

    def read(index: int) -> np.ndarray:
        image = images.image(index)
        if shrink and (scale := longest_side / max(image.size)) < 1:
            size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
            image = image.resize(size, Image.Resampling.BICUBIC)
        pixels = np.asarray(image)
        return pixels[..., :1].copy() if (pixels == pixels[..., :1]).all() else pixels

    if images.num_views > 1:
        return None
    pictures, shape = [], np.ones(3, np.int64)
    with contextlib.closing(ordered_map(read, range(len(images)))) as stream:
        for picture in stream:
            shape = np.maximum(shape, picture.shape)
            if len(images) * shape.prod() > most_bytes or shape[:2].max() > longest_side:
                return None
            pictures.append(picture)
    extents = np.array([picture.shape[:2] for picture in pictures], np.int32)
    pixels = np.zeros((len(images), *shape), np.uint8)
    while pictures:  # Releasing each picture once it is copied keeps the peak near the size of the set.
        picture = pictures.pop()
        pixels[len(pictures), : picture.shape[0], : picture.shape[1]] = picture
    return Resident(pixels, extents)
