"""Random rectangles, which crops, erasing, CutMix and block masks all draw."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

# timm, torchvision and DINOv2 all try this many rectangles before they give up.
ATTEMPTS = 10


class Box(NamedTuple):
    """A rectangle in whole pixels, or an array of them."""

    top: jax.Array
    left: jax.Array
    height: jax.Array
    width: jax.Array

    def mask(self, height: int, width: int) -> jax.Array:
        """True inside the rectangle: bool [..., height, width]."""
        top, left, tall, wide = (side[..., None, None] for side in self)
        y, x = jnp.ogrid[:height, :width]
        return (y >= top) & (y < top + tall) & (x >= left) & (x < left + wide)

    def first(self, acceptable: jax.Array, otherwise: "Box") -> "Box":
        """The first acceptable rectangle of an array of them."""
        index, found = jnp.argmax(acceptable), acceptable.any()
        return Box(*(jnp.where(found, side[index], spare) for side, spare in zip(self, otherwise, strict=True)))


def empty_box() -> Box:
    """A rectangle that covers nothing."""
    return Box(*jnp.zeros(4, jnp.int32))


def candidate_boxes(
    key: jax.Array,
    height: jax.Array | int,
    width: jax.Array | int,
    area: tuple[jax.Array | float, jax.Array | float],
    aspect: float,
) -> Box:
    """Draws ATTEMPTS rectangles, some of which may not fit in `height` x `width`.

    The area is uniform between two numbers of pixels, the aspect log-uniform between `aspect` and its reciprocal, and
    the position uniform.
    """
    share, stretch, y, x = jax.random.uniform(key, (4, ATTEMPTS))
    side = jnp.sqrt(area[0] + share * (area[1] - area[0]))
    stretch = jnp.exp((stretch - 0.5) * math.log(aspect))
    tall, wide = jnp.round(side * stretch), jnp.round(side / stretch)
    return Box(*jnp.stack([y * (height - tall + 1), x * (width - wide + 1), tall, wide]).astype(jnp.int32))
