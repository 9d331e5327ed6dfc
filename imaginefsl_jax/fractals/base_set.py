"""Fractals as a base set for self-supervised pretraining: the views of an image are renderings of one category."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from PIL import Image

from imaginefsl_jax.fractals import planar
from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.fractals.drawing import planar_picture
from imaginefsl_jax.fractals.search import find_categories
from imaginefsl_jax.image_set import ImageSet, Pairs, Source

_CACHED_PICTURES = 8192  # At one bit a pixel, 134 MB.


def fractal_base_set(categories: int, seed: int, views: int = 4) -> ImageSet:
    """The first 2D categories of a seed. View 0 is OFDB's picture; each other has its own walk and patches."""
    found = find_categories(categories, 2, seed)
    source = _Renderings(found, views)
    return ImageSet.from_source(source, np.arange(len(found)), found.names, [""] * len(found), found.names)


class _Renderings(Source):
    """Draws a view when it is first asked for."""

    def __init__(self, categories: Categories, views: int):
        self.categories, self.num_views = categories, views
        self._bits = functools.lru_cache(_CACHED_PICTURES)(self._draw)
        try:
            # On an accelerator each picture would wait in line behind a training step.
            self._device = jax.local_devices(backend="cpu")[0]
        except RuntimeError:  # JAX_PLATFORMS leaves the CPU out.
            self._device = jax.local_devices()[0]

    def image(self, record: int, view: int) -> Image.Image:
        return Image.fromarray(np.unpackbits(self._bits(record, view), 1, planar.SIZE) * planar.GREY).convert("RGB")

    def content(self, record: int, view: int) -> bytes:
        return f"{self.categories.select([record]).fingerprint()}/{view}".encode()

    def identities(self, pairs: Pairs) -> Iterator[bytes]:
        yield self.categories.fingerprint().encode()
        yield np.array(pairs, "<i8").tobytes()

    def _draw(self, record: int, view: int) -> np.ndarray:
        with jax.default_device(self._device):
            return np.packbits(planar_picture(self.categories, record, view), axis=1)
