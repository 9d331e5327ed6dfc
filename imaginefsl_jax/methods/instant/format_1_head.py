"""Runs the `instant` models of format 1, which have fixed weights for their levels and a penalty from the names."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import standardise, unit
from imaginefsl_jax.methods.classifier import Classifier, Features
from imaginefsl_jax.models.pooling import moments
from imaginefsl_jax.weights import Buffer

PENALTY_GAP = 0.03


class Format1Instant(Classifier):
    """Linear in the moments, each part of which is standardised and scaled to unit length, plus CLIP's own opinion."""

    kind = "instant_format_1"

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, blocks: list[int]) -> None:
        super().__init__(clip, classes, rngs)
        self.blocks = tuple(blocks)
        self.part_sizes = (clip.config.width,) * 4 * len(blocks) + (clip.config.output,) * 4
        size = sum(self.part_sizes)
        self.centre, self.spread = _zeros(size), _zeros(size)
        self.moment_kernel, self.text = _zeros(size, classes), _zeros(classes, clip.config.output)
        self.slopes, self.bias, self.penalty = _zeros(classes), _zeros(classes), _zeros(classes)

    def settings(self) -> dict[str, list[int]]:
        return {"blocks": list(self.blocks)}

    def encode(self, pixels: jax.Array) -> Features:
        projected, inner = self.tower.with_blocks(pixels, self.blocks)
        levels = [*map(standardise, inner), projected]
        parts = [part for tokens in levels for part in moments(tokens)]
        return {"tokens": projected[:, :1], "moments": jnp.concatenate(parts, axis=-1)}

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        standardised = (features["moments"] - self.centre[...]) / self.spread[...]
        parts = jnp.split(standardised, np.cumsum(self.part_sizes)[:-1], axis=-1)
        scaled = jnp.concatenate([unit(part) for part in parts], axis=-1)
        cosines = jnp.matmul(unit(features["tokens"][:, 0]), self.text[...].T, precision="highest")
        # A class whose name means nothing has no penalty, and cannot be the best.
        gaps = cosines - (cosines - 2 * (self.penalty[...] <= 0)).max(-1, keepdims=True)
        prior = self.slopes[...] * cosines + self.penalty[...] * gaps.clip(-PENALTY_GAP, 0)
        return [jnp.matmul(scaled, self.moment_kernel[...], precision="highest") + self.bias[...] + prior]


def _zeros(*shape: int) -> Buffer:
    return Buffer(np.zeros(shape, np.float32))
