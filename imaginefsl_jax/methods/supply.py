"""Where supervised training gets its pictures: from a set that lives on the device, or cropped by the host."""

import itertools
import logging
from collections.abc import Generator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imaginefsl_jax.augment.batching import map_examples
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals import drawing, spatial
from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.loader import training_batches
from imaginefsl_jax.inputs.order import batch_indices
from imaginefsl_jax.inputs.resident import as_one_array
from imaginefsl_jax.training.loop import Batches
from imaginefsl_jax.training.method import Batch
from imaginefsl_jax.weights import Frozen

# The cost of a crop on the device grows with the largest picture of the set.
LONGEST_SIDE = 512
_logger = logging.getLogger(__name__)


class HostCrops(nnx.Module):
    """Each kind of source gives a batch's uint8 pictures and their extents, as `augment.deit` takes them."""

    def __call__(self, batch: Batch, keys: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        return batch["image"], None


class Pictures(nnx.Module):
    def __init__(self, pixels: np.ndarray, extents: np.ndarray) -> None:
        self.pixels, self.extents = Frozen(pixels), Frozen(extents)

    def __call__(self, batch: Batch, keys: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        return jnp.asarray(self.pixels[...])[batch["index"]], jnp.asarray(self.extents[...])[batch["index"]]


class PointClouds(nnx.Module):
    """3D categories, drawn from a fresh yaw each time."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = Frozen(points)

    def __call__(self, batch: Batch, keys: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        clouds, yaws = jnp.asarray(self.points[...])[batch["index"]], jax.vmap(spatial.random_yaw)(keys)
        return map_examples(spatial.render, clouds, yaws)[..., None], jnp.full((len(keys), 2), spatial.SIZE)


DeviceInput = HostCrops | Pictures | PointClouds


class Supply(NamedTuple):
    """The device's part of the input, and the host's: indices and labels alone when the set is on the device."""

    source: DeviceInput
    batches: Batches
    classes: Sequence[str]


def fractal_examples(categories: Categories, *, dots: bool, batch_size: int, seed: int) -> Supply:
    """One example for each category. With `dots`, 2D pictures are left as dots, for the recipe to put patches on."""
    source: DeviceInput
    if categories.dimensions == 3:
        source = PointClouds(drawing.point_clouds(categories))
    else:
        pixels = drawing.dot_images(categories) if dots else drawing.pictures(categories)[:, 0]
        source = Pictures(pixels[..., None], np.full((len(pixels), 2), pixels.shape[1:], np.int32))
    labels = np.arange(len(categories), dtype=np.int32)
    return Supply(source, _index_batches(labels, batch_size, seed), categories.names)


def picture_examples(
    images: ImageSet, *, most_bytes: float, shrink: bool, size: int, smallest_crop: float, batch_size: int, seed: int
) -> Supply:
    """Puts the set on the device if it takes at most `most_bytes`, and otherwise has the host read and crop it."""
    if not images:
        raise UserError("There are no training pictures in data.root. Give a set that has a training split.")
    if resident := as_one_array(images, most_bytes=most_bytes, longest_side=LONGEST_SIDE, shrink=shrink):
        _logger.info("The %d pictures live on the device (%.0f MB).", len(images), resident.pixels.nbytes / 1e6)
        return Supply(Pictures(*resident), _index_batches(images.labels, batch_size, seed), images.classes)
    _logger.info("The host reads and crops the %d pictures.", len(images))

    def batches(step: int, rows: slice) -> Generator[Batch, None, None]:
        area = (smallest_crop, 1.0)
        return training_batches(
            images, batch_size=batch_size, size=size, area=area, seed=seed, start_step=step, rows=rows
        )

    return Supply(HostCrops(), batches, images.classes)


def _index_batches(labels: np.ndarray, batch_size: int, seed: int) -> Batches:
    def batches(first_step: int, rows: slice) -> Generator[Batch, None, None]:
        for step in itertools.count(first_step):
            index = batch_indices(len(labels), batch_size, seed, step)[rows]
            yield {"index": index, "label": labels[index]}

    return batches
