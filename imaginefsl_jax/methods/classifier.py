"""What every few-shot classifier on CLIP has in common."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.weights import Buffer

Features = dict[str, jax.Array]
CLIP_SCALE = 100.0


class Classifier(nnx.Module):
    """Pixels become features with frozen weights alone, features become one or two branches of logits, and the
    branches are fused and scaled into calibrated logits.

    The constructor's keyword arguments are plain JSON values that fix every shape. They are saved with the learned
    arrays, and rebuild the classifier when it is loaded.
    """

    kind: ClassVar[str]
    repeats_work: ClassVar[bool] = False  # whether `branches` does much that is the same for every picture

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs) -> None:
        self.tower = clip.image
        self.fusion = Buffer(jnp.float32(1))
        self.confidence = Buffer(jnp.float32(1))

    @classmethod
    def check(cls, shots: ImageSet) -> None:
        """Refuses data that is past the method's limits, before any of it is read."""

    @classmethod
    def create(cls, task: Task, config: ConfigDict) -> Self:
        """The classifier before any training; for a method in closed form, the finished one.

        Figures about the fit may be added to `task.findings`.
        """
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The constructor's keyword arguments."""
        return {}

    def encode(self, pixels: jax.Array) -> Features:
        """`tokens`, where it is given, is the output of CLIP's unchanged tower with CLS first."""
        return {"tokens": self.tower(pixels)}

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        """Logits, each trained with a cross-entropy of its own."""
        raise NotImplementedError

    def rates(self, config: ConfigDict) -> Mapping[str, float]:
        """A learning rate for each prefix of the trained parameters' names."""
        return {"": config.learning_rate}

    def example_bytes(self) -> int:
        """Roughly the working memory that training needs for one picture."""
        return self.tower.example_bytes()

    def finished(self) -> Self:
        """The classifier to score and save after a step of training, with anything precomputed that can be."""
        return self

    def fuse(self, branches: list[Any], weight: Any) -> Any:
        """One set of logits. This takes NumPy arrays too, so that weights can be tried on stored branches."""
        return branches[0]

    def even_fusion(self, branches: list[Any], share: float = 1.0) -> tuple[float, float]:
        """The weight and confidence at which the result is about the mean of `share` x one branch and the other."""
        return 1.0, 1.0

    def embed_unseen(self, task: Task) -> np.ndarray:
        """Text embeddings for the classes of another task, which had no training images."""
        return task.text

    def unseen_logits(self, features: Features, text: jax.Array) -> jax.Array:
        """Logits for those classes."""
        return CLIP_SCALE * unit(features["tokens"][:, 0]) @ text.T

    def __call__(self, pixels: jax.Array) -> jax.Array:
        return self.logits(self.branches(self.encode(pixels)))

    def logits(self, branches: list[Any]) -> Any:
        return self.confidence[...] * self.fuse(branches, self.fusion[...])

    def store(self, clip: Mapping[str, Any], classes: Sequence[str], names: Sequence[str]) -> StoredModel:
        tower = self.tower.config
        spec = {
            "classes": list(classes),
            "names": list(names),
            "clip": dict(clip),
            "preprocessing": {
                "size": tower.size,
                "resize": "bicubic, shorter side, then centre crop",
                "mean": list(tower.mean),
                "std": list(tower.std),
            },
            "tower": {k: v for k, v in dataclasses.asdict(tower).items() if k not in ("mean", "std")},
            "settings": self.settings(),
        }
        return StoredModel(self.kind, spec, weights.arrays(self, weights.LEARNED))
