"""Our own method: moments of the frozen tower at several depths, and a classifier on them in closed form."""

import logging
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import standardise, unit
from imaginefsl_jax.methods.classifier import Classifier, Features
from imaginefsl_jax.methods.instant_solver import Examples, gaps, solve
from imaginefsl_jax.methods.scoring import encode_images
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.models.pooling import moments
from imaginefsl_jax.weights import Buffer

# The kernel's weights: for blocks 4, 6, 8, 10 and 12 of a ViT-B (the same shares of another depth) and the projected
# tokens; and within each of those, for CLS and the three moments.
_DEPTHS = (2 / 6, 3 / 6, 4 / 6, 5 / 6, 1.0)
_LEVEL_WEIGHTS = (0.08, 0.24, 0.24, 0.18, 0.13, 0.13)
_MOMENT_WEIGHTS = (0.2, 0.35, 0.3, 0.15)
# The solver holds a few square matrices of this side.
MOST_IMAGES = 25_000
_logger = logging.getLogger(__name__)


class Instant(Classifier):
    """Linear in the moments, each part of which is standardised and scaled to unit length, plus CLIP's own opinion."""

    kind = "instant"

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, blocks: list[int]) -> None:
        super().__init__(clip, classes, rngs)
        self.blocks = tuple(blocks)
        self.part_sizes = (clip.config.width,) * 4 * len(blocks) + (clip.config.output,) * 4
        size = sum(self.part_sizes)
        self.centre, self.spread = _zeros(size), _zeros(size)
        self.moment_kernel, self.text = _zeros(size, classes), _zeros(classes, clip.config.output)
        self.slopes, self.bias, self.penalty = _zeros(classes), _zeros(classes), _zeros(classes)

    @classmethod
    def check(cls, shots: ImageSet) -> None:
        if len(shots) > MOST_IMAGES:
            raise UserError(
                f"instant takes at most {MOST_IMAGES:,} pictures, and there are {len(shots):,}. "
                f"Set data.shots={max(1, MOST_IMAGES // len(shots.classes))} or fewer, or use finetune."
            )

    @classmethod
    def create(cls, task: Task, config: ConfigDict) -> Self:
        blocks = [max(1, round(share * task.clip.config.depth)) for share in _DEPTHS]
        model = cls(task.clip, task.classes, nnx.Rngs(0), blocks=blocks)

        def examples(images: ImageSet | None) -> Examples | None:
            if not images:
                return None
            features = encode_images(model, task.clip, images)
            embeddings = features["tokens"][:, 0] / np.linalg.norm(features["tokens"], axis=-1)
            return Examples(features["moments"], embeddings @ task.text.T, images.labels)

        generated, room = task.synthetic, (MOST_IMAGES - len(task.shots)) // task.classes
        if generated and generated.counts().max() > room:
            _logger.info("instant has room for %d generated images of each class, and leaves out the rest.", room)
            generated = generated.shots(room, config.seed) if room else None
        solution, findings = solve(examples(task.shots), examples(generated), np.array(task.named), model.parts())
        task.findings.update(findings)
        return weights.replace(model, solution | {"text": task.text})

    def parts(self) -> list[tuple[int, float]]:
        """The size of each part of the moments, and its weight in the kernel."""
        return list(zip(self.part_sizes, np.outer(_LEVEL_WEIGHTS, _MOMENT_WEIGHTS).ravel().tolist(), strict=True))

    def settings(self) -> dict[str, list[int]]:
        return {"blocks": list(self.blocks)}

    def encode(self, pixels: jax.Array) -> Features:
        outputs = list(self.tower.stack.outputs(self.tower.embed(pixels)))
        projected = self.tower.project(outputs[-1])
        levels = [standardise(outputs[block - 1]) for block in self.blocks] + [projected]
        parts = [part for tokens in levels for part in moments(tokens)]
        return {"tokens": projected[:, :1], "moments": jnp.concatenate(parts, axis=-1)}

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        standardised = (features["moments"] - self.centre[...]) / self.spread[...]
        parts = jnp.split(standardised, np.cumsum(self.part_sizes)[:-1], axis=-1)
        scaled = jnp.concatenate([unit(part) for part in parts], axis=-1)
        cosines = jnp.matmul(unit(features["tokens"][:, 0]), self.text[...].T, precision="highest")
        prior = self.slopes[...] * cosines + self.penalty[...] * gaps(cosines, self.penalty[...] > 0)
        return [jnp.matmul(scaled, self.moment_kernel[...], precision="highest") + self.bias[...] + prior]


def _zeros(*shape: int) -> Buffer:
    return Buffer(np.zeros(shape, np.float32))
