"""Runs classifiers over labelled sets: validation for fusion and search, and the final scores."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imaginefsl_jax import weights
from imaginefsl_jax.evaluation.encoder import Encoder
from imaginefsl_jax.evaluation.fusion import Fusion, choose_fusion
from imaginefsl_jax.evaluation.inference import collect_outputs, compiled
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.near_copies import Looks
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.methods.classifier import Classifier, Features


def _branches(classifier: Classifier, features: Features) -> list[jax.Array]:
    return classifier.branches(features)


@jax.jit
def _zero_shot_cosines(features: Features, text: jax.Array) -> jax.Array | None:
    """None if the classifier has changed the tower, which then needs a pass of its own."""
    return jnp.matmul(unit(features["tokens"][:, 0]), text.T, precision="highest") if "tokens" in features else None


def _decide(
    classifier: Classifier, features: Features, text: jax.Array | None, unseen: jax.Array | None, allowed: jax.Array
) -> dict[str, Any]:
    if unseen is None:
        logits = classifier.logits(classifier.branches(features))
    else:
        logits = classifier.unseen_cosines(features, unseen)
    probabilities = jax.nn.softmax(logits, where=allowed)
    cosines = None if text is None else _zero_shot_cosines(features, text)
    return {
        "predicted": probabilities.argmax(-1),
        "probability": probabilities.max(-1),
        "zero_shot": None if cosines is None else jnp.where(allowed, cosines, -jnp.inf).argmax(-1),
        "looks": (classifier.embedding(features), features["thumbnail"]),
    }


def branches_and_cosines(
    classifier: Classifier, encoder: Encoder, images: ImageSet, text: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The classifier's branches, and the unchanged tower's cosines with `text`."""
    head = compiled(_branches, classifier)

    def apply(features: Features) -> tuple:
        return head(features), _zero_shot_cosines(features, text)

    branches, cosines = collect_outputs(apply, images, **classifier.frozen_pass(encoder))
    return branches, encoder.embed_images(images) @ text.T if cosines is None else cosines


def validate(classifiers: Sequence[Classifier], encoder: Encoder, images: ImageSet) -> list[Fusion]:
    """Each classifier's best fusion, from one pass of the frozen part that they share."""
    heads = [compiled(_branches, classifier) for classifier in classifiers]

    def apply(features: Features) -> list[Any]:
        return [head(features) for head in heads]

    stored = collect_outputs(apply, images, description="validation", **classifiers[0].frozen_pass(encoder))
    return [
        choose_fusion(functools.partial(classifier.fuse, branches), images.labels, classifier.even_fusion(branches))
        for classifier, branches in zip(classifiers, stored, strict=True)
    ]


def with_fusion(classifier: Classifier, weight: float, confidence: float) -> Classifier:
    return weights.replace(classifier, {"fusion": np.float32(weight), "confidence": np.float32(confidence)})


def score(
    classifier: Classifier,
    encoder: Encoder,
    images: ImageSet,
    text: np.ndarray | None,
    *,
    unseen: np.ndarray | None = None,
    only_present: bool = False,
) -> Scores:
    """The classifier, beside zero-shot prediction with the class embeddings `text` if they are given.

    With `unseen`, the classifier's own embeddings of classes that it was not trained on, it is scored on those.
    With `only_present`, both choose among the classes that have images, as ImageNet-A and -R are scored.
    """
    allowed = images.counts() > 0 if only_present else np.ones(len(images.classes), bool)
    decide = compiled(_decide, classifier)

    def apply(features: Features) -> dict[str, Any]:
        return decide(features, text, unseen, allowed)

    decided = collect_outputs(apply, images, description="scoring", **classifier.frozen_pass(encoder))
    if text is not None and decided["zero_shot"] is None:
        decided["zero_shot"] = np.where(allowed, encoder.embed_images(images) @ text.T, -np.inf).argmax(-1)
    return Scores(images, **decided | {"looks": Looks(*decided["looks"])})
