"""ImagineFSL's two recipes. They take uint8 RGB crops, channels last, and one random key per example."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment import colour, filters, levels
from imaginefsl_jax.augment.batching import map_examples, when
from imaginefsl_jax.augment.rand_augment import Operations, draw_few_shot, rand_augment

JITTER = (0.4, 0.4, 0.2, 0.1)
SIGMAS = (0.1, filters.LARGEST_SIGMA)


class Chances(NamedTuple):
    """The probability of each step, or whether an image drew it."""

    flip: jax.Array | float = 0.5
    jitter: jax.Array | float = 0.8
    grey: jax.Array | float = 0.2
    blur: jax.Array | float = 0.0
    solarize: jax.Array | float = 0.0


DINO_VIEWS = (Chances(blur=1.0), Chances(blur=0.1, solarize=0.2))
FEW_SHOT = Chances(blur=0.2)


class _Drawn(NamedTuple):
    steps: Chances
    jitter: colour.Jitter
    sigma: jax.Array


def _draw(key: jax.Array, chances: jax.Array) -> _Drawn:
    steps_key, jitter_key = jax.random.split(key)
    uniform = jax.random.uniform(steps_key, (len(chances) + 1,))
    sigma = SIGMAS[0] + uniform[0] * (SIGMAS[1] - SIGMAS[0])
    return _Drawn(Chances(*(uniform[1:] < chances)), colour.draw_jitter(jitter_key, JITTER), sigma)


def _augment(image: jax.Array, drawn: _Drawn, operations: Operations | None = None) -> jax.Array:
    image = when(drawn.steps.flip, lambda image: image[..., ::-1], image.transpose(2, 0, 1))
    if operations is not None:
        image = rand_augment(image, operations, bicubic=False, fill=0)
    image = when(drawn.steps.jitter, lambda image: colour.jitter(image, drawn.jitter), image)
    image = when(drawn.steps.grey, colour.grey, image)
    image = when(drawn.steps.blur, lambda image: filters.blur(image, drawn.sigma), image)
    image = when(drawn.steps.solarize, lambda image: levels.solarize(image, 128), image)
    return image.transpose(1, 2, 0)


def dino_views(keys: jax.Array, images: jax.Array) -> jax.Array:
    """Flips, jitters, greys, blurs and solarises pairs of crops, uint8 [B, 2, S, S, 3], each view at its own rates."""
    view_keys = jax.vmap(jax.random.split)(keys).reshape(2 * len(keys), *keys.shape[1:])
    drawn = jax.vmap(_draw)(view_keys, jnp.tile(jnp.array(DINO_VIEWS), (len(keys), 1)))
    return map_examples(_augment, images.reshape(-1, *images.shape[2:]), drawn).reshape(images.shape)


def few_shot(keys: jax.Array, images: jax.Array) -> jax.Array:
    """Flips, RandAugments, jitters, greys and blurs crops, uint8 [B, S, S, 3]."""

    def draw(key: jax.Array) -> tuple[_Drawn, Operations]:
        steps_key, operations_key = jax.random.split(key)
        return _draw(steps_key, jnp.array(FEW_SHOT)), draw_few_shot(operations_key, images.shape[1])

    return map_examples(_augment, images, *jax.vmap(draw)(keys))
