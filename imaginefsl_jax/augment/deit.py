"""DeiT's recipe as OFDB uses it, up to the point where images are mixed."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment import cropping, dots, erasing
from imaginefsl_jax.augment.batching import map_examples, when
from imaginefsl_jax.augment.boxes import Box
from imaginefsl_jax.augment.rand_augment import Operations, draw_timm, rand_augment

# timm fills the corners of a warp with the normalising mean.
FILL = 128


@dataclasses.dataclass(frozen=True)
class DeitRecipe:
    """The defaults are those of the paper's fine-tuning; its pre-training adds vertical flips."""

    size: int = 224
    smallest_crop: float = 0.08
    horizontal_flip: float = 0.5
    vertical_flip: float = 0.0
    magnitude: float = 9.0  # 0 turns RandAugment off.
    magnitude_deviation: float = 0.5
    erasing: float = 0.25
    dots: str = ""  # One of `dots.STYLES`, for images of dots.


class _Drawn(NamedTuple):
    crop: Box
    flips: jax.Array
    operations: Operations
    erases: jax.Array
    erasure: Box
    noise_key: jax.Array
    dots_key: jax.Array


def _draw(key: jax.Array, extent: jax.Array, recipe: DeitRecipe) -> _Drawn:
    keys = jax.random.split(key, 6)
    chances = jnp.array([recipe.vertical_flip, recipe.horizontal_flip, recipe.erasing])
    happens = jax.random.uniform(keys[0], (3,)) < chances
    return _Drawn(
        crop=cropping.draw_crop(keys[1], extent[0], extent[1], (recipe.smallest_crop, 1.0)),
        flips=happens[:2],
        operations=draw_timm(keys[2], recipe.size, recipe.magnitude, recipe.magnitude_deviation),
        erases=happens[2],
        erasure=erasing.draw_erasure(keys[3], recipe.size),
        noise_key=keys[4],
        dots_key=keys[5],
    )


def deit(keys: jax.Array, images: jax.Array, extents: jax.Array | None, recipe: DeitRecipe) -> jax.Array:
    """Crops, flips, RandAugments and erases uint8 [B, H, W, 1 or 3] into float [B, size, size, 3] on the 0..255 scale.

    `extents`, int32 [B, 2], holds the height and width of each picture, which lies at the top left of its array. None
    means that the host has already made the random crops.
    """

    def augment(image: jax.Array, drawn: _Drawn) -> jax.Array:
        image = image.transpose(2, 0, 1)
        if recipe.dots:
            image = dots.restyle(drawn.dots_key, image, recipe.dots)
        if extents is None:
            image = when(drawn.flips[0], lambda image: image[:, ::-1], image)
            image = when(drawn.flips[1], lambda image: image[:, :, ::-1], image)
        else:
            image = cropping.resized_crop(image, drawn.crop, drawn.flips, recipe.size)
        if recipe.magnitude:
            image = rand_augment(image, drawn.operations, bicubic=True, fill=FILL)
        image = jnp.broadcast_to(image, (3, recipe.size, recipe.size)).astype(jnp.float32)
        if recipe.erasing:
            image = when(drawn.erases, lambda image: erasing.erase(drawn.noise_key, image, drawn.erasure), image)
        return image.transpose(1, 2, 0)

    sizes = jnp.full((len(images), 2), recipe.size) if extents is None else extents
    return map_examples(augment, images, jax.vmap(lambda key, extent: _draw(key, extent, recipe))(keys, sizes))
