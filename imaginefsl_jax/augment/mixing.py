"""Mixup, CutMix and label smoothing.

Examples 0 and 1 are partners, then 2 and 3, and so on. timm pairs the two ends of the batch, which in a shuffled batch
is the same thing but would move images between devices.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.boxes import Box


class Mix(NamedTuple):
    """An image takes its partner's pixels inside `box`, and keeps the share `kept` of its own elsewhere."""

    kept: jax.Array
    box: Box


def cut_box(kept: jax.Array, y: jax.Array, x: jax.Array, size: int) -> Box:
    """CutMix's square around (y, x): it would leave the share `kept` of the image if the edges did not clip it."""
    side = (size * jnp.sqrt(1 - kept)).astype(jnp.int32)
    starts = jnp.stack([y, x]) - side // 2
    (top, left), (bottom, right) = jnp.clip(starts, 0, size), jnp.clip(starts + side, 0, size)
    return Box(top, left, bottom - top, right - left)


def draw_mix(key: jax.Array, size: int, mixup: float, cutmix: float) -> Mix:
    """Draws Mixup or CutMix, with equal chances if both of these Beta parameters are positive. One must be."""
    uniform_key, beta_key = jax.random.split(key)
    chance, y, x = jax.random.uniform(uniform_key, (3,))
    cut = chance < (cutmix > 0) / ((cutmix > 0) + (mixup > 0))
    alpha = jnp.where(cut, cutmix, mixup)
    kept = jax.random.beta(beta_key, alpha, alpha)
    box = cut_box(jnp.where(cut, kept, 1), (y * size).astype(jnp.int32), (x * size).astype(jnp.int32), size)
    return Mix(jnp.where(cut, 1, kept), box)


def _partners(batch: jax.Array) -> jax.Array:
    return batch.reshape(-1, 2, *batch.shape[1:])[:, ::-1].reshape(batch.shape)


def mix(images: jax.Array, targets: jax.Array, drawn: Mix) -> tuple[jax.Array, jax.Array]:
    """Mixes float images [B, S, S, C] and targets [B, classes], for an even B, all with one draw as in DeiT."""
    _, height, width, _ = images.shape
    own = jnp.where(drawn.box.mask(height, width), 0, drawn.kept)[..., None]
    share = drawn.kept * (1 - drawn.box.height * drawn.box.width / (height * width))
    return own * images + (1 - own) * _partners(images), share * targets + (1 - share) * _partners(targets)


def smoothed_targets(labels: jax.Array, num_classes: int, smoothing: float) -> jax.Array:
    """One-hot rows, with the share `smoothing` spread over all classes."""
    return jax.nn.one_hot(labels, num_classes) * (1 - smoothing) + smoothing / num_classes
