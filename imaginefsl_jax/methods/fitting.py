"""From a task to a model, in memory. Files are the caller's business."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.evaluation.encoder import Encoder
from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.evaluation.texts import alike_classes
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.near_copies import Looks, copy_groups
from imaginefsl_jax.inputs.prompts import class_prompts
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.classifier import ClosedForm, Measurements
from imaginefsl_jax.methods.familiarity import Familiarity
from imaginefsl_jax.methods.predictor import Predictor
from imaginefsl_jax.methods.registry import classifier_type
from imaginefsl_jax.methods.scoring import score
from imaginefsl_jax.methods.task import Place, Task
from imaginefsl_jax.methods.zero_shot import ZeroShot

# A trained model compares new pictures with at most this many of its own.
_MOST_COMPARED = 25_000
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Fit:
    predictor: Predictor
    measurements: Measurements
    held_out: HeldOut | None
    compared: ImageSet  # the shots that the model keeps to compare new pictures with: all, unless they are very many
    looks: Looks | None  # theirs
    on_shots: Scores | None  # as held out, if the method can do that, and otherwise as trained on


def fit(task: Task, config: ConfigDict, place: Place | None = None) -> Fit:
    """Learns by the method that `config` names. With a `place` that has a folder, training can resume from it."""
    method = classifier_type(config.method)
    if issubclass(method, ClosedForm):
        fitted = method.fit(task, config)
    else:
        # Imported here, since orbax takes a second that the closed-form methods need not wait.
        from imaginefsl_jax.methods.search_trials import fit_by_training

        fitted = fit_by_training(task, config, place or Place())
    classifier = with_precision(fitted.classifier, task.encoder.precision)
    shots, looks, held_out, familiarity = task.shots, fitted.looks, fitted.held_out, None
    on_shots = held_out.scores() if held_out and held_out.measured.any() else None
    if shots and looks is None:
        shots = shots.spread(_MOST_COMPARED)
        on_shots = score(classifier, task.encoder, shots, task.text)
        looks = on_shots.looks
    if looks is not None:
        groups = copy_groups(looks) if held_out is None else held_out.groups
        familiarity = Familiarity.of(looks.embeddings, shots.labels, groups, held_out)
    measurements = fitted.measurements | (held_out.summary() if held_out else {})
    predictor = Predictor(classifier, task.about, task.encoder, familiarity)
    return Fit(predictor, measurements, held_out, shots, looks, on_shots)


def from_names(encoder: Encoder, classes: Sequence[str], names: Sequence[str], templates: Sequence[str]) -> Predictor:
    """A zero-shot classifier."""
    assert encoder.clip is not None
    if len(classes) < 2 or len(set(classes)) < len(classes):
        raise UserError(f"Give at least two class names, and each only once, not: {abridged(classes) or 'none'}.")
    text = encoder.embed_prompts(class_prompts(names, templates))
    if message := same_prompts(encoder, classes, text, [True] * len(classes)):
        raise UserError(message)
    model = ZeroShot(encoder.clip, len(classes), nnx.Rngs(0))
    model = weights.replace(model, {"text": text, "confidence": np.float32(encoder.clip.scale)})
    return Predictor(with_precision(model, encoder.precision), encoder.about(classes, names), encoder)


def same_prompts(encoder: Encoder, classes: Sequence[str], text: np.ndarray, named: Sequence[bool]) -> str | None:
    """What to say if the text tower cannot tell some classes' names apart."""
    groups = [[classes[label] for label in group if named[label]] for group in alike_classes(text)]
    if not (alike := [" and ".join(group) for group in groups if len(group) > 1]):
        return None
    assert encoder.clip is not None
    return (
        f"These classes get the same prompt, so their names cannot tell them apart: {abridged(alike, 4)}. The text "
        f"tower cuts a prompt at {encoder.clip.text.config.context} tokens, and may ignore case and punctuation. "
        "Give them shorter names that differ in their words."
    )
