"""Trains a few-shot classifier: one run, or a grid of trials that share each batch and its frozen features."""

import copy
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.config import override
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.evaluation.fusion import Fusion, trust
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.classifier import Classifier, Fitted
from imaginefsl_jax.methods.mixed_training import MixedTraining, mixed_batches
from imaginefsl_jax.methods.registry import classifier_type
from imaginefsl_jax.methods.scoring import branches_and_cosines, validate, with_fusion
from imaginefsl_jax.methods.task import Place, Task
from imaginefsl_jax.methods.token_bank import BankTraining, TokenBank
from imaginefsl_jax.training.loop import Batches, train_trials

_PAPER_BATCH, _SMALL_BATCH = 128, 32
# One pass over a few shots is a step or two, which is too short to be a unit of training.
_SHORTEST_EPOCH = 20
# Each trial keeps its weights and optimizer state on the device, about 100 to 150 MB with ViT-B.
_TRIALS_AT_ONCE = 32
# When a search is not exhaustive, the worse half of the trials stops after each of these shares of the run.
_REVIEWS = (0.125, 0.25, 0.5)
_FUSION_SAMPLE = 64
_SHOTS_THAT_CLIP_IS_WORTH = 10


def fit_by_training(task: Task, config: ConfigDict, place: Place) -> Fitted:
    sets = [images for images in (task.shots, task.synthetic) if images]
    largest = max(map(len, sets))
    # The paper's batch, unless it would hold the same few pictures again and again.
    default = _PAPER_BATCH if largest >= _SHORTEST_EPOCH * _PAPER_BATCH // len(sets) else _SMALL_BATCH
    batch_size = place.batch_size(config.batch_size, default, len(sets))
    steps_of_a_pass = math.ceil(largest * len(sets) / batch_size)
    epoch = max(_SHORTEST_EPOCH, steps_of_a_pass)
    trials = _trial_configs(config)
    longest = max(trial.epochs for trial in trials.values())
    for trial in trials.values():
        trial.steps = math.ceil(config.steps * trial.epochs / longest) if config.steps else trial.epochs * epoch
    batches: Batches = functools.partial(mixed_batches, task, config, batch_size)
    if "bank" in config:
        shortest = min(trial.steps for trial in trials.values())
        batches = TokenBank.plan(task, config, batch_size, shortest, steps_of_a_pass).batches

    names = list(trials)
    groups = [names[first : first + _TRIALS_AT_ONCE] for first in range(0, len(names), _TRIALS_AT_ONCE)]
    root = place.folder
    folders = [root / "search" / str(n) if root and len(groups) > 1 else root for n in range(len(groups))]
    outcomes: dict[str, Fusion] = {}
    for group, folder in zip(groups, folders, strict=True):
        trained = _train_group(task, {name: trials[name] for name in group}, config, batches, batch_size, folder)
        if task.validation is None:
            weight, confidence = _fusion_without_validation(trained[names[0]], task)
            measurements = {"steps": trials[names[0]].steps, "batch_size": batch_size, "fusion_weight": weight}
            return Fitted(with_fusion(trained[names[0]], weight, confidence), measurements)
        outcomes |= dict(zip(trained, validate(list(trained.values()), task.encoder, task.validation), strict=True))
        best = min(outcomes, key=lambda name: outcomes[name].rank())
        if best in trained:
            winner, winning_folder = trained[best], folder

    if root and winning_folder and winning_folder != root and hosts.is_leader():
        write_atomic(root / "metrics.jsonl", (winning_folder / "metrics.jsonl").read_bytes())
    measurements = {"steps": trials[best].steps, "batch_size": batch_size, "fusion_weight": outcomes[best].weight}
    if config.search.enabled:
        measurements.update(best_trial=best, trials=[_trial_row(n, trials[n], outcomes.get(n)) for n in names])
    return Fitted(with_fusion(winner, outcomes[best].weight, outcomes[best].confidence), measurements)


def _trial_configs(config: ConfigDict) -> dict[str, ConfigDict]:
    """A config for each point of the grid."""
    grid = {key: values for key, values in config.search.items() if isinstance(values, tuple) and values}
    if not config.search.enabled:
        return {"run": copy.deepcopy(config)}
    # Ranks vary slowest, so that the trials that run together share a compilation.
    keys = sorted(grid, key=lambda key: (not key.endswith("rank"), key))
    trials = {}
    for values in itertools.product(*(grid[key] for key in keys)):
        point = dict(zip(keys, values, strict=True))
        trials[",".join(f"{key}={value:g}" for key, value in point.items())] = override(copy.deepcopy(config), point)
    return trials


def _train_group(
    task: Task,
    trials: Mapping[str, ConfigDict],
    config: ConfigDict,
    batches: Batches,
    batch_size: int,
    folder: epath.Path | None,
) -> dict[str, Classifier]:
    methods, training = {}, BankTraining if "bank" in config else MixedTraining
    for name, trial in trials.items():
        classifier = with_precision(classifier_type(config.method).create(task, trial), task.clip.precision)
        methods[name] = training(classifier, task, trial, trial.steps)

    def better_half(live: Mapping[str, MixedTraining]) -> list[str]:
        assert task.validation is not None
        fusions = validate([method.classifier.finished() for method in live.values()], task.encoder, task.validation)
        ranked = sorted(zip(fusions, live, strict=True), key=lambda pair: pair[0].rank())
        return [name for _, name in ranked[: math.ceil(len(ranked) / 2)]]

    shortest = min(trial.steps for trial in trials.values())
    prune = config.search.enabled and not config.search.exhaustive
    reviews = {step: better_half for share in _REVIEWS if prune and (step := int(share * shortest))}
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    trained = train_trials(methods, batches, batch_size, config, folder, reviews)
    return {name: method.classifier.finished() for name, method in trained.items()}


def _fusion_without_validation(classifier: Classifier, task: Task) -> tuple[float, float]:
    """The branch that knows only the shots counts for less when they are few and zero-shot CLIP is right on them."""
    images = task.shots or task.synthetic
    assert images is not None
    sample = images.spread(_FUSION_SAMPLE)
    shots = max(1.0, len(task.shots) / task.classes)
    branches, cosines = branches_and_cosines(classifier, task.encoder, sample, task.text)
    share = shots / (shots + _SHOTS_THAT_CLIP_IS_WORTH * trust(task.clip.scale * cosines, sample.labels) ** 2)
    return classifier.even_fusion(branches, share)


def _trial_row(name: str, trial: ConfigDict, outcome: Fusion | None) -> dict[str, Any]:
    """A trial that was stopped early has no scores."""
    scores = {"validation_accuracy": outcome.accuracy, "validation_loss": outcome.loss} if outcome else {}
    return {"trial": name, "steps": trial.steps} | scores
