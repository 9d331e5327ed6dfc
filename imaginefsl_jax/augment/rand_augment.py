"""RandAugment, with timm's and torchvision's policies.

Each operation is a warp, a look-up, a blend or a short formula, so a batch under `vmap` pays for one of each kind a
layer, not for fifteen operations.
"""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment import colour, filters, levels, reading, warping

LAYERS = 2


class Op(IntEnum):
    """The operations, grouped by how they are carried out."""

    IDENTITY = 0
    ROTATE = 1
    SHEAR_X = 2
    SHEAR_Y = 3
    TRANSLATE_X = 4
    TRANSLATE_Y = 5
    AUTOCONTRAST = 6
    EQUALIZE = 7
    INVERT = 8
    POSTERIZE = 9
    SOLARIZE = 10
    SOLARIZE_ADD = 11
    BRIGHTNESS = 12
    CONTRAST = 13
    SATURATION = 14
    SHARPNESS = 15


_BLENDS = (Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.SHARPNESS)


class Operations(NamedTuple):
    """Operations and their arguments: degrees, a slope, pixels, bits, a level or a factor."""

    ops: jax.Array
    arguments: jax.Array


def timm_arguments(magnitude: jax.Array, sign: jax.Array, size: int) -> dict[Op, jax.Array | float]:
    """The arguments of timm's "increasing" operations at a magnitude from 0 to 10."""
    level = magnitude / 10
    return {
        Op.ROTATE: sign * 30 * level,
        **dict.fromkeys((Op.SHEAR_X, Op.SHEAR_Y), sign * 0.3 * level),
        **dict.fromkeys((Op.TRANSLATE_X, Op.TRANSLATE_Y), sign * 0.45 * size * level),
        **dict.fromkeys((Op.AUTOCONTRAST, Op.EQUALIZE, Op.INVERT), 0.0),
        Op.POSTERIZE: 4 - jnp.floor(4 * level),
        Op.SOLARIZE: 256 - jnp.floor(256 * level),
        Op.SOLARIZE_ADD: jnp.floor(110 * level),
        **dict.fromkeys(_BLENDS, 1 + sign * 0.9 * level),
    }


def few_shot_arguments(sign: jax.Array, size: int) -> dict[Op, jax.Array | float]:
    """torchvision's arguments at magnitude 9 of 30, on scales that end at a shear of 0.1 and a turn of 5 degrees."""
    level = 9 / 30
    return {
        **dict.fromkeys((Op.IDENTITY, Op.AUTOCONTRAST, Op.EQUALIZE), 0.0),
        Op.ROTATE: sign * 5 * level,
        **dict.fromkeys((Op.SHEAR_X, Op.SHEAR_Y), sign * 0.1 * level),
        **dict.fromkeys((Op.TRANSLATE_X, Op.TRANSLATE_Y), sign * int(150 / 331 * size * level)),
        Op.POSTERIZE: 8 - round(4 * level),
        Op.SOLARIZE: 255 * (1 - level),
        **dict.fromkeys(_BLENDS, 1 + sign * 0.9 * level),
    }


def _choose(arguments: dict[Op, jax.Array | float], uniform: jax.Array) -> Operations:
    choice = (uniform * len(arguments)).astype(jnp.int32)
    table = jnp.stack([jnp.broadcast_to(jnp.float32(argument), (LAYERS,)) for argument in arguments.values()])
    return Operations(jnp.array([op.value for op in arguments])[choice], table[choice, jnp.arange(LAYERS)])


def draw_timm(key: jax.Array, size: int, magnitude: float = 9, deviation: float = 0.5) -> Operations:
    """Draws as timm's `rand-m9-mstd0.5-inc1` does: two operations, each made with probability 0.5."""
    choice, side, chance, quantile = jax.random.uniform(key, (4, LAYERS), minval=1e-7)
    magnitudes = jnp.clip(magnitude + deviation * jax.scipy.special.ndtri(quantile), 0, 10)
    ops, arguments = _choose(timm_arguments(magnitudes, jnp.where(side < 0.5, -1, 1), size), choice)
    return Operations(jnp.where(chance < 0.5, ops, Op.IDENTITY.value), arguments)


def draw_few_shot(key: jax.Array, size: int) -> Operations:
    """Draws two operations as torchvision's RandAugment does."""
    choice, side = jax.random.uniform(key, (2, LAYERS))
    return _choose(few_shot_arguments(jnp.where(side < 0.5, -1, 1), size), choice)


def _matrix(image: jax.Array, op: jax.Array, argument: jax.Array) -> jax.Array:
    def only(wanted: Op) -> jax.Array:
        return jnp.where(op == wanted.value, argument, 0)

    shear_and_shift = [[0, only(Op.SHEAR_X), only(Op.TRANSLATE_X)], [only(Op.SHEAR_Y), 0, only(Op.TRANSLATE_Y)]]
    return warping.rotation(only(Op.ROTATE), *image.shape[1:]) + jnp.array(shear_and_shift)


def _look_up(image: jax.Array, op: jax.Array) -> jax.Array:
    tables = jax.lax.cond(op == Op.EQUALIZE.value, levels.equalize_tables, levels.autocontrast_tables, image)
    return reading.look_up(image, tables.astype(jnp.uint8))


def _calculate(image: jax.Array, op: jax.Array, argument: jax.Array) -> jax.Array:
    formulas = [lambda values, _: 255 - values, levels.posterize, levels.solarize, levels.solarize_add]
    return jax.lax.switch(op - Op.INVERT.value, formulas, image.astype(jnp.int32), argument).astype(jnp.uint8)


def _blend(image: jax.Array, op: jax.Array, factor: jax.Array) -> jax.Array:
    base = jax.lax.cond(
        op == Op.SHARPNESS.value,
        lambda: filters.smooth(image),
        lambda: jnp.broadcast_to(colour.blend_base(image, op - Op.BRIGHTNESS.value).astype(jnp.uint8), image.shape),
    )
    return colour.blend(base, image, factor)


def rand_augment(image: jax.Array, drawn: Operations, *, bicubic: bool, fill: int) -> jax.Array:
    """Makes the drawn operations in turn. `bicubic` and `fill` are for the warps."""

    def layer(image: jax.Array, step: Operations) -> tuple[jax.Array, None]:
        op, argument = step
        groups = [
            lambda: image,
            lambda: warping.warp(image, _matrix(image, op, argument), bicubic=bicubic, fill=fill),
            lambda: _look_up(image, op),
            lambda: _calculate(image, op, argument),
            lambda: _blend(image, op, argument),
        ]
        group = (op >= jnp.array([Op.ROTATE.value, Op.AUTOCONTRAST.value, Op.INVERT.value, Op.BRIGHTNESS.value])).sum()
        return jax.lax.switch(group, groups), None

    return jax.lax.scan(layer, image, drawn)[0]
