"""Few-shot training of any classifier, on real and generated images side by side."""

import contextlib
from collections.abc import Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from imaginefsl_jax.augment.recipes import few_shot
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.loader import training_batches
from imaginefsl_jax.methods.classifier import Classifier
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.training.method import Batch, Method, Metrics
from imaginefsl_jax.training.optimizers import adamw
from imaginefsl_jax.weights import Frozen

# The smallest share of a picture that a crop keeps. The paper's suits its long runs with generated images; on the
# shots alone, a run is too short to learn from crops that small.
_PAPER_CROP, _GENTLE_CROP = 0.08, 0.6
_MOST_GROWTH = 50  # of the list of pictures, when classes are balanced


class MixedTraining(Method):
    """The sum of the branches' cross-entropies, weighted by where each image came from."""

    def __init__(self, classifier: Classifier, task: Task, config: ConfigDict, steps: int) -> None:
        super().__init__(steps)
        rates = classifier.rates(config)
        self.classifier, self.repeats_work = classifier, classifier.repeats_work
        self.groups = tuple(f"classifier.{prefix}" for prefix in rates)
        self.rates = Frozen(jnp.array(list(rates.values()), jnp.float32))
        self.weight_decay = Frozen(jnp.float32(config.weight_decay))
        self.augments = config.augment
        self.about = task.about

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        return batch | {"image": few_shot(batch["keys"], batch["image"])} if self.augments else batch

    def encode(self, chunk: Batch) -> Batch:
        rest = {name: chunk[name] for name in ("label", "weight", "keys")}
        return rest | {"features": self.classifier.encode(chunk["image"])}

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        branches = self.classifier.branches(chunk["features"], chunk["keys"])
        losses = sum(optax.softmax_cross_entropy_with_integer_labels(logits, chunk["label"]) for logits in branches)
        correct = sum(branches).argmax(-1) == chunk["label"]  # type: ignore[union-attr]
        return (chunk["weight"] * losses).mean(), {"train_accuracy": 100 * correct.mean()}

    def optimizer(self, step: jax.Array) -> optax.GradientTransformation:
        rates = self.cosine(self.rates[...], 0.0, step)
        return adamw(dict(zip(self.groups, rates, strict=True)), self.weight_decay[...])

    def example_bytes(self) -> int:
        return self.classifier.example_bytes()

    def result(self) -> StoredModel:
        return self.classifier.finished().store(self.about)


def balanced(images: ImageSet) -> ImageSet:
    """The set with the pictures of its smaller classes repeated, so that every class is drawn about equally often."""
    counts = images.counts()
    most = min(counts.max(), _MOST_GROWTH * len(images) // np.count_nonzero(counts))
    return images.select(
        np.repeat(np.arange(len(images)), np.maximum(1, np.rint(most / counts[images.labels])).astype(int))
    )


def mixed_batches(
    task: Task, config: ConfigDict, batch_size: int, first_step: int, rows: slice
) -> Generator[Batch, None, None]:
    """Batches in which real and generated images alternate, or that hold the one kind that the task has."""
    sets = [balanced(images) if task.balances else images for images in (task.shots, task.synthetic) if images]
    # Each kind fills half of the batch, and the loss is a mean over all of it.
    weights = np.array([2 * config.real_weight, 2 * (1 - config.real_weight)] if len(sets) == 2 else [1], np.float32)
    options: dict[str, Any] = {
        "batch_size": batch_size // len(sets),
        "rows": slice(rows.start // len(sets), rows.stop // len(sets)),
        "size": task.clip.config.size,
        "area": (config.smallest_crop or (_PAPER_CROP if task.synthetic else _GENTLE_CROP), 1.0),
        "whole": task.encoder.preprocessing.framing.keeps == "whole",
        "start_step": first_step,
    }
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(contextlib.closing(training_batches(images, seed=2 * config.seed + kind, **options)))
            for kind, images in enumerate(sets)
        ]
        for parts in zip(*streams, strict=True):
            batch = {name: np.stack([part[name] for part in parts], axis=1) for name in ("image", "label")}
            batch = {name: values.reshape(-1, *values.shape[2:]) for name, values in batch.items()}
            yield batch | {"weight": np.resize(weights, len(batch["label"]))}
