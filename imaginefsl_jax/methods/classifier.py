"""What every few-shot classifier has in common."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.evaluation.encoder import Encoder
from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.evaluation.inference import compiled
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.near_copies import Looks, thumbnails
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.models.model_store import About, StoredModel
from imaginefsl_jax.weights import Buffer

Features = dict[str, jax.Array]
Measurements = dict[str, Any]  # for results.json
# The scale of zero-shot logits in the published methods that fix it. A tower's own is `clip.scale`.
CLIP_SCALE = 100.0


class Classifier(nnx.Module):
    """Pixels become features with frozen weights alone, features become one or two branches of logits, and the
    branches are fused and scaled into calibrated logits.

    The constructor's keyword arguments fix every shape. They are saved with the learned arrays, and come back as the
    types that the constructor declares when the classifier is loaded.

    A subclass is trained by gradient descent, unless it is a `ClosedForm`.
    """

    kind: ClassVar[str]
    repeats_work: ClassVar[bool] = False  # whether `branches` does much that is the same for every picture
    # Names what `encode` gives in the feature cache, if that depends on the frozen towers alone. It is not inherited
    # by a class that has an `encode` of its own.
    features_name: ClassVar[str | None] = "tokens"

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs) -> None:
        self.tower = clip.image
        self.fusion = Buffer(jnp.float32(1))
        self.confidence = Buffer(jnp.float32(1))

    @classmethod
    def outline(cls, encoder: Encoder, classes: int, **settings: Any) -> Self:
        """A classifier of the right shapes, for saved arrays to fill."""
        return cls(encoder.backbones[0], classes, nnx.Rngs(0), **settings)

    @classmethod
    def check(cls, shots: ImageSet) -> None:
        """Refuses data that is past the method's limits, before any of it is read."""

    @classmethod
    def create(cls, task: Task, config: ConfigDict) -> Self:
        """The classifier before any training."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The constructor's keyword arguments."""
        return {}

    def encode(self, pixels: jax.Array) -> Features:
        """`tokens`, where it is given, is the output of the unchanged tower, with the picture's summary first."""
        return {"tokens": self.tower(pixels)}

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        """Logits, each trained with a cross-entropy of its own."""
        raise NotImplementedError

    def embedding(self, features: Features) -> jax.Array:
        """A unit vector for each picture, by which pictures can be compared."""
        return unit(features["tokens"][:, 0])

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

    def unseen_cosines(self, features: Features, text: jax.Array) -> jax.Array:
        """Cosines with those classes."""
        return jnp.matmul(self.embedding(features), text.T, precision="highest")

    def __call__(self, pixels: jax.Array) -> jax.Array:
        return self.logits(self.branches(self.encode(pixels)))

    def logits(self, branches: list[Any]) -> Any:
        return self.confidence[...] * self.fuse(branches, self.fusion[...])

    def store(self, about: About) -> StoredModel:
        return StoredModel(self.kind, about, self.settings(), weights.arrays(self, weights.LEARNED))

    def frozen_pass(self, encoder: Encoder) -> dict[str, Any]:
        """The keywords with which `stream_outputs` gives this classifier's features, and each picture's thumbnail."""
        owner = next(kind for kind in type(self).__mro__ if "encode" in vars(kind))
        return encoder.options(vars(owner).get("features_name")) | {"encode": compiled(_encode, self)}


@dataclasses.dataclass(frozen=True)
class Fitted:
    classifier: Classifier
    measurements: Measurements
    # A method that has seen every shot's features passes on these, which spares a second pass.
    looks: Looks | None = None
    held_out: HeldOut | None = None


class ClosedForm(Classifier):
    """A classifier that is solved for, with no training."""

    @classmethod
    def fit(cls, task: Task, config: ConfigDict) -> Fitted:
        raise NotImplementedError


def _encode(classifier: Classifier, pixels: jax.Array) -> Features:
    return classifier.encode(pixels) | {"thumbnail": thumbnails(pixels)}
