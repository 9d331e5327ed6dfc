"""Supervised pretraining: the adapter and a linear layer learn the base set's classes."""

from typing import Self

import jax
import optax
from flax import nnx

from imaginefsl_jax.augment.recipes import few_shot
from imaginefsl_jax.class_matching import UNLABELLED
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.layers.linear import Linear
from imaginefsl_jax.methods.pretraining import Setup, WarmCosine, WithoutTeacher
from imaginefsl_jax.training.method import Batch, Metrics


class SupervisedAdapter(WithoutTeacher):
    kind = "supervised"

    def __init__(self, setup: Setup) -> None:
        rngs, init = nnx.Rngs(setup.config.seed), nnx.initializers.normal(0.01)
        super().__init__(setup, WarmCosine.of(setup, 1e-4 / 200), rngs, setup.config.drop_path)
        self.head = Linear(self.adapter.pool.size, len(setup.images.classes), init=init, exact=True, rngs=rngs)

    @classmethod
    def check(cls, images: ImageSet) -> None:
        if len(images.classes) < 2 or (images.labels == UNLABELLED).any():
            raise UserError("Supervised pretraining needs a class for every picture. Put them in class folders.")

    @classmethod
    def create(cls, setup: Setup) -> Self:
        return cls(setup)

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        return batch | {"image": few_shot(batch["keys"], batch["image"])}

    def encode(self, chunk: Batch) -> Batch:
        return {"tokens": self.tower(chunk["image"]), "label": chunk["label"], "keys": chunk["keys"]}

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        logits = self.head(self.adapter.pool(self.adapter(chunk["tokens"], chunk["keys"])))
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, chunk["label"]).mean()
        return loss, {"train_accuracy": 100 * (logits.argmax(-1) == chunk["label"]).mean()}
