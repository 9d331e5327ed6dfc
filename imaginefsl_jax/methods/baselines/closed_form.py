"""What the baselines without training share: CLIP's embeddings of the examples, and settings chosen on validation."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.encoder import SUMMARY, summary_features
from imaginefsl_jax.evaluation.fusion import accuracy, calibrate
from imaginefsl_jax.evaluation.scores import class_weights
from imaginefsl_jax.image_set import ImageSet, Pairs, Source
from imaginefsl_jax.inputs.crops import random_crop, side_needed
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.order import random_stream
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.methods.classifier import CLIP_SCALE, ClosedForm, Features, Fitted
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.weights import Arrays, Buffer

# A cache is kept in the model, and ProKeR solves a square system of this side.
MOST_CACHED = 25_000


@dataclasses.dataclass(frozen=True)
class Embedded:
    """Unit embeddings with a row for each example. Every class has the same weight, and a real picture 1 on average."""

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    text: np.ndarray

    @property
    def one_hot(self) -> np.ndarray:
        return np.eye(len(self.text), dtype=np.float32)[self.labels]


class _RandomCrops(Source):
    """Tip-Adapter's augmentation, which GDA and ProKeR took over: at least half of the picture, and a flip."""

    def __init__(self, images: ImageSet, crops: int, framing: Framing, seed: int) -> None:
        self.images, self.crops, self.framing, self.seed = images, crops, framing, seed

    def content_keys(self, pairs: Pairs) -> list[str | None]:
        keys = self.images.content_keys()
        return [(key := keys[record // self.crops]) and f"{key} crop {self.seed} {record}" for record, _ in pairs]

    def image(self, record: int, view: int) -> Image.Image:
        rng = random_stream(self.seed, 2, record)
        shot, size, area = int(self.images.records[record // self.crops]), self.framing.size, (0.5, 1.0)
        picture = self.images.source.reduced_if_large(shot, 0, side_needed(size, area))
        pixels = random_crop(picture, size, area, rng, self.framing.keeps == "whole")
        return Image.fromarray(pixels[:, :: rng.choice([1, -1])])


def embed_examples(task: Task, config: ConfigDict, average_crops: bool) -> Embedded:
    """The shots, each in `crops` random crops or else as it is framed, and the generated images as they are."""
    parts = []
    if shots := task.shots:
        crops = max(1, config.crops)
        if config.crops > 0:
            source = _RandomCrops(shots, crops, task.encoder.preprocessing.framing, config.seed)
            shots = ImageSet.from_source(source, shots.labels.repeat(crops), shots.classes)
        features = task.encoder.embed_images(shots)
        if average_crops:
            means = features.reshape(len(task.shots), crops, -1).mean(1)
            parts.append((means / np.linalg.norm(means, axis=1, keepdims=True), task.shots.labels, 1.0))
        else:
            parts.append((features, shots.labels, 1 / crops))
    if generated := task.synthetic:
        # The shots keep `real_weight` of the total, as in training.
        total = len(task.shots) * (1 - config.real_weight) / max(config.real_weight, 1e-3) if shots else len(generated)
        if total:
            parts.append((task.encoder.embed_images(generated), generated.labels, total / len(generated)))
    weighted = ((x, labels, np.float32(weight * len(labels) * class_weights(labels))) for x, labels, weight in parts)
    columns = zip(*weighted, strict=True)
    features, labels, example_weights = map(np.concatenate, columns)
    return Embedded(features, labels, example_weights, task.text)


class OnEmbeddings(ClosedForm):
    """A subclass gives `solve`. A key of `grid` that the config leaves unset is chosen on the validation pictures or,
    where there are none, takes its value from `usual`."""

    grid: ClassVar[Mapping[str, tuple[float, ...]]]
    averages_crops: ClassVar[bool] = True
    features_name = SUMMARY

    @classmethod
    def usual(cls, shots: float) -> dict[str, float]:
        raise NotImplementedError

    @classmethod
    def solve(cls, examples: Embedded, **values: Any) -> Arrays:
        """The classifier's arrays, for one value of each key of `grid`."""
        raise NotImplementedError

    @classmethod
    def scores(cls, arrays: Arrays, embeddings: Any) -> jax.Array:
        raise NotImplementedError

    @classmethod
    def sizes(cls, examples: Embedded) -> dict[str, int]:
        """The constructor's keyword arguments."""
        return {}

    @classmethod
    def fit(cls, task: Task, config: ConfigDict) -> Fitted:
        given = {key: config[key] for key in cls.grid if config[key] is not None}
        if wrong := [key for key, value in given.items() if not 0 < value < np.inf]:
            raise UserError(f"{wrong[0]} must be above 0. Leave it unset to have it chosen.")
        examples = embed_examples(task, config, cls.averages_crops)
        values, confidence = cls.usual(float(examples.weights.sum()) / task.classes) | given, 1.0
        if task.validation is not None:
            embeddings, labels = task.encoder.embed_images(task.validation), task.validation.labels

            def outcome(point: dict[str, float]) -> tuple[float, float, float]:
                logits = np.asarray(cls.scores(cls.solve(examples, **point), embeddings))
                factor, loss = calibrate(logits, labels, 1.0)
                return -accuracy(logits, labels), loss, factor

            axes = [(given[key],) if key in given else choices for key, choices in cls.grid.items()]
            points = [dict(zip(cls.grid, point, strict=True)) for point in itertools.product(*axes)]
            (*_, confidence), values = min(((outcome(point), point) for point in points), key=lambda pair: pair[0])
        model = cls(task.clip, task.classes, nnx.Rngs(0), **cls.sizes(examples))
        arrays = cls.solve(examples, **values) | {"confidence": confidence}
        return Fitted(weights.replace(model, {name: np.asarray(a, np.float32) for name, a in arrays.items()}), values)

    def encode(self, pixels: jax.Array) -> Features:
        return summary_features(self.tower, pixels)

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        return [self.scores(weights.arrays(self, Buffer), unit(features["tokens"][:, 0]))]


class LinearForm(OnEmbeddings):
    """`embedding @ kernel + bias`."""

    averages_crops = False

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs) -> None:
        super().__init__(clip, classes, rngs)
        self.kernel, self.bias = Buffer(jnp.zeros((clip.config.output, classes))), Buffer(jnp.zeros(classes))

    @classmethod
    def scores(cls, arrays: Arrays, embeddings: Any) -> jax.Array:
        return jnp.matmul(embeddings, arrays["kernel"], precision="highest") + arrays["bias"]


class CacheForm(OnEmbeddings):
    """CLIP's logits, plus `exp(-beta (1 - cosine with each key)) @ values`."""

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, cached: int) -> None:
        super().__init__(clip, classes, rngs)
        self.text, self.beta = Buffer(jnp.zeros((classes, clip.config.output))), Buffer(jnp.float32(0))
        self.keys, self.values = Buffer(jnp.zeros((cached, clip.config.output))), Buffer(jnp.zeros((cached, classes)))

    @classmethod
    def fit(cls, task: Task, config: ConfigDict) -> Fitted:
        if (count := len(task.shots) + len(task.synthetic or ())) > MOST_CACHED:
            raise UserError(
                f"{cls.kind} takes at most {MOST_CACHED:,} pictures, and there are {count:,}. "
                "Lower data.shots, or give fewer generated pictures."
            )
        return super().fit(task, config)

    @classmethod
    def sizes(cls, examples: Embedded) -> dict[str, int]:
        return {"cached": len(examples.labels)}

    def settings(self) -> dict[str, Any]:
        return {"cached": self.keys.shape[0]}

    @classmethod
    def scores(cls, arrays: Arrays, embeddings: Any) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            affinities = jnp.exp(-arrays["beta"] * (1 - embeddings @ arrays["keys"].T))
            return CLIP_SCALE * embeddings @ arrays["text"].T + affinities @ arrays["values"]
