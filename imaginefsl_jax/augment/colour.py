"""Brightness, contrast, saturation and hue, and torchvision's colour jitter made of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.pixels import rounded, truncated

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def luma(image: jax.Array) -> jax.Array:
    """Pillow's mode "L", as int32 [height, width]."""
    levels = image.astype(jnp.int32)
    if len(image) == 1:
        return levels[0]
    return (levels[0] * 19595 + levels[1] * 38470 + levels[2] * 7471 + 0x8000) >> 16


def grey(image: jax.Array) -> jax.Array:
    """Puts the luma in every channel."""
    return jnp.broadcast_to(luma(image).astype(jnp.uint8), image.shape)


def blend(base: jax.Array, image: jax.Array, factor: jax.Array) -> jax.Array:
    """Pillow's enhancement: factor 0 gives `base`, 1 gives `image`, and more extrapolates."""
    base = base.astype(jnp.float32)
    return truncated(base + factor * (image.astype(jnp.float32) - base))


def blend_base(image: jax.Array, quality: jax.Array) -> jax.Array:
    """What is left of an image with no BRIGHTNESS, no CONTRAST or no SATURATION, as [height, width]."""
    levels = luma(image)
    # An integer sum does not depend on the order of addition, and so not on the devices.
    total = jax.lax.cond(quality == CONTRAST, lambda: levels.astype(jnp.uint32).sum(), lambda: jnp.uint32(0))
    mean = (total + levels.size // 2) // levels.size
    return jnp.where(quality == SATURATION, levels, mean.astype(jnp.int32))


def shift_hue(image: jax.Array, turns: jax.Array) -> jax.Array:
    """Turns the HSV hue by a fraction of the circle, between -0.5 and 0.5."""
    red, green, blue = image.astype(jnp.float32)
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    # The hue in sixths of the circle, times the chroma: in that unit nothing needs dividing.
    hue = jnp.where(
        value == red, green - blue, jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    distance = jnp.abs(hue + (6 * turns - jnp.array([0.0, 2.0, 4.0])[:, None, None]) * chroma)
    distance = jnp.minimum(distance, jnp.abs(distance - 6 * chroma))
    return rounded(value - jnp.clip(distance - chroma, 0, chroma))


class Jitter(NamedTuple):
    """Four adjustments in the order to make them."""

    qualities: jax.Array
    amounts: jax.Array


def draw_jitter(key: jax.Array, strengths: tuple[float, float, float, float]) -> Jitter:
    """Draws as `torchvision.transforms.ColorJitter(*strengths)` does, for strengths of at most 1."""
    ranks, offsets = jax.random.uniform(key, (2, 4), minval=-1)
    amounts = jnp.array([1.0, 1.0, 1.0, 0.0]) + offsets * jnp.array(strengths)
    order = jnp.argsort(ranks)
    return Jitter(order, amounts[order])


def jitter(image: jax.Array, drawn: Jitter) -> jax.Array:
    """Makes the drawn adjustments to an RGB image."""

    def adjust(image: jax.Array, step: Jitter) -> tuple[jax.Array, None]:
        quality, amount = step
        return jax.lax.cond(
            quality == HUE, lambda: shift_hue(image, amount), lambda: blend(blend_base(image, quality), image, amount)
        ), None

    return jax.lax.scan(adjust, image, drawn)[0]
