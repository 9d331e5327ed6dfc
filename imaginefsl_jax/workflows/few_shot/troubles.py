"""Signs that a fitted model is not what its user hopes for, as sentences. None of them changes the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imaginefsl_jax.errors import abridged
from imaginefsl_jax.evaluation.scores import Scores, class_weights
from imaginefsl_jax.methods.fitting import Fit, same_prompts
from imaginefsl_jax.methods.task import Task

_GENERATED_SAMPLE = 64


def of_scores(validation: Scores | None, test: Scores | None, fit: Fit) -> list[str]:
    """Judges by the largest set that was not learned from, or else by the shots."""
    sets = [(scores, split) for scores, split in ((validation, "validation"), (test, "test")) if scores]
    shots = fit.on_shots, "held-out" if fit.held_out else "training"
    scores, split = max(sets, key=lambda pair: len(pair[0].images), default=shots)
    if scores is None:
        return []
    found, where = [], f"on the {len(scores.images)} {split} pictures"
    if scores.zero_shot is not None:
        gains = scores.correct.astype(int) - (scores.zero_shot == scores.images.labels)
        if gains.sum() < -np.sqrt(np.count_nonzero(gains)):  # by more than a standard error
            found.append(
                f"This model is below zero-shot prediction {where} ({scores.accuracy:.1f}% against "
                f"{scores.zero_shot_accuracy:.1f}%). Check the labels, or try another method."
            )
    if _is_at_chance(scores.correct, scores.images.labels, len(scores.images.classes)):
        found.append(
            f"This model is no better than a guess {where} ({scores.mean_class_accuracy:.1f}% with "
            f"{len(scores.images.classes)} classes). Check the labels, and that the pictures show the difference."
        )
    return found


def of_names(task: Task) -> list[str]:
    message = task.encoder.clip and same_prompts(task.encoder, task.shots.classes, task.text, task.named)
    return [message] if isinstance(message, str) else []


def of_leaks(leaks: Sequence[tuple[str, str]]) -> list[str]:
    listed = abridged([f"{ours} = {theirs}" for ours, theirs in leaks], 3)
    return [f"{len(leaks)} test picture(s) are also used to train, so accuracy is too high: {listed}."] * bool(leaks)


def of_generated(task: Task) -> str | None:
    """Pictures are generated from their classes' names, so those names should fit them better than a guess does."""
    if not (task.synthetic and task.encoder.clip and all(task.named)):
        return None
    sample = task.synthetic.spread(_GENERATED_SAMPLE)
    # Among very many classes, a small sample cannot tell a hard set from a wrong one.
    if len(sample) < task.classes / 2:
        return None
    fits = (task.encoder.embed_images(sample) @ task.text.T).argmax(1) == sample.labels
    if not _is_at_chance(fits, sample.labels, task.classes):
        return None
    return (
        f"The generated pictures do not fit their labels: the classes' names match {fits.sum()} of {len(sample)} of "
        "them, which is no better than a guess. Check the folders of data.synthetic, or leave it out."
    )


def without_generated(results: Mapping[str, Any]) -> str:
    if (alone := results.get("real_only_accuracy")) is None:
        return ""
    return f" Without them the test accuracy is {alone:.1f}%, and with them {results['accuracy']:.1f}%."


def _is_at_chance(correct: np.ndarray, labels: np.ndarray, classes: int) -> bool:
    """Whether the mean accuracy over the classes is under a standard error above that of guessing."""
    weights, chance = class_weights(labels), 1 / classes
    return bool(weights @ correct < chance + np.sqrt(chance * (1 - chance) * np.square(weights).sum()) - 1e-9)
