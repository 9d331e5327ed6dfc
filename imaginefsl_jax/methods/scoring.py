"""Runs classifiers over labelled sets: validation for fusion and search, and the final scores."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imaginefsl_jax import weights
from imaginefsl_jax.evaluation.embeddings import embed_images
from imaginefsl_jax.evaluation.fusion import Fusion, choose_fusion
from imaginefsl_jax.evaluation.inference import KeptFeatures, collect_outputs, compiled
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.methods.classifier import Classifier, Features
from imaginefsl_jax.backbones.backbone import Backbone


def _encode(classifier: Classifier, pixels: jax.Array) -> Features:
    return classifier.encode(pixels)


def _branches(classifier: Classifier, features: Features) -> list[jax.Array]:
    return classifier.branches(features)


def _logits(classifier: Classifier, features: Features) -> jax.Array:
    return classifier.logits(classifier.branches(features))


def _unseen_logits(classifier: Classifier, features: Features, text: jax.Array) -> jax.Array:
    return classifier.unseen_logits(features, text)


@jax.jit
def _decide(logits: jax.Array, tokens: jax.Array | None, text: jax.Array, allowed: jax.Array) -> dict[str, jax.Array]:
    probabilities = jax.nn.softmax(logits, where=allowed)
    decided = {"predicted": probabilities.argmax(-1), "probability": probabilities.max(-1)}
    if tokens is not None:
        cosines = jnp.matmul(tokens[:, 0], text.T, precision="highest")
        decided["zero_shot"] = jnp.where(allowed, cosines, -jnp.inf).argmax(-1)
    return decided


def encode_images(classifier: Classifier, clip: Backbone, images: ImageSet) -> dict[str, np.ndarray]:
    return collect_outputs(compiled(_encode, classifier), images, **clip.loading)


def stored_branches(classifiers: Sequence[Classifier], clip: Backbone, images: ImageSet) -> list[list[np.ndarray]]:
    """Each classifier's branches, from one pass of the frozen part that they share."""
    encode = compiled(_encode, classifiers[0])
    heads = [compiled(_branches, classifier) for classifier in classifiers]

    def apply(features: Features) -> list[Any]:
        return [head(features) for head in heads]

    return collect_outputs(apply, images, description="validation", encode=encode, **clip.loading)


def validate(classifiers: Sequence[Classifier], clip: Backbone, images: ImageSet) -> list[Fusion]:
    return [
        choose_fusion(functools.partial(classifier.fuse, branches), images.labels, classifier.even_fusion(branches))
        for classifier, branches in zip(classifiers, stored_branches(classifiers, clip, images), strict=True)
    ]


def with_fusion(classifier: Classifier, weight: float, confidence: float) -> Classifier:
    return weights.replace(classifier, {"fusion": np.float32(weight), "confidence": np.float32(confidence)})


def score(
    classifier: Classifier,
    clip: Backbone,
    images: ImageSet,
    text: np.ndarray,
    *,
    unseen: np.ndarray | None = None,
    only_present: bool = False,
    kept: KeptFeatures | None = None,
) -> Scores:
    """The classifier beside zero-shot CLIP with the class embeddings `text`.

    With `unseen`, the classifier's own embeddings of classes that it was not trained on, it is scored on those.
    With `only_present`, both choose among the classes that have images, as ImageNet-A and -R are scored.
    """
    encode = compiled(_encode, classifier)
    head = compiled(_logits if unseen is None else _unseen_logits, classifier)
    allowed = images.counts() > 0 if only_present else np.ones(len(text), bool)

    def apply(features: Features) -> dict[str, jax.Array]:
        logits = head(features) if unseen is None else head(features, unseen)
        return _decide(logits, features.get("tokens"), text, allowed)

    decided = collect_outputs(apply, images, description="scoring", encode=encode, kept=kept, **clip.loading)
    if "zero_shot" not in decided:  # The classifier changed the tower, so CLIP needs a pass of its own.
        decided["zero_shot"] = np.where(allowed, embed_images(clip, images) @ text.T, -np.inf).argmax(-1)
    return Scores(images, **decided)
