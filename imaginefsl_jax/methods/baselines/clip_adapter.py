"""CLIP-Adapter (Gao et al., 2024): a small bottleneck whose output is blended into the image's embedding."""

from typing import Any, Self

import jax
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.layers.linear import Linear
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.methods.baselines.tuned import Tuned
from imaginefsl_jax.methods.classifier import Features
from imaginefsl_jax.methods.task import Task


class ClipAdapter(Tuned):
    kind = "clip_adapter"

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, ratio: float) -> None:
        super().__init__(clip, classes, rngs)
        width, self.ratio = clip.config.output, ratio
        self.down = Linear(width, width // 4, bias=False, exact=True, rngs=rngs)
        self.up = Linear(width // 4, width, bias=False, exact=True, rngs=rngs)

    @classmethod
    def create(cls, task: Task, config: ConfigDict) -> Self:
        if not 0 < config.ratio <= 1:
            raise UserError(f"ratio is the adapter's share, above 0 and at most 1, not {config.ratio}.")
        model = cls(task.clip, task.classes, nnx.Rngs(config.seed), ratio=config.ratio)
        return weights.replace(model, {"text": task.text}).started(task)

    def settings(self) -> dict[str, Any]:
        return {"ratio": self.ratio}

    def embed(self, features: Features, keys: Keys) -> jax.Array:
        x = features["tokens"][:, 0]
        return self.ratio * jax.nn.relu(self.up(jax.nn.relu(self.down(x)))) + (1 - self.ratio) * x
