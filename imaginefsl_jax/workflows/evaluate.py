"""The `evaluate` job: a saved model on any labelled set."""

import logging
from typing import Any

import msgspec
import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.inputs.datasets import Dataset, open_dataset
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS
from imaginefsl_jax.inputs.prompts import class_prompts, read_templates
from imaginefsl_jax.methods.predictor import Predictor, restore
from imaginefsl_jax.methods.scoring import score
from imaginefsl_jax.workflows.few_shot.data import scored_split
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.reports.fit_page import write_report
from imaginefsl_jax.workflows.workdir import open_run

_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    stored = open_model(config.model, clip=config.clip, precision=config.precision)
    if "classes" in (stored.about.assumed or ()):
        raise UserError(f"{config.model} does not name its classes. List them in its _info.json (see docs/export.md).")
    if not config.data.root:
        raise UserError("data.root is not set. Give a labelled set: --config.data.root=photos/")
    dataset = open_dataset(config.data.root, label_column=config.data.label_column)
    templates = read_templates(config.data.templates) if config.data.templates else dataset.templates
    predictor = restore(stored, config.clip, config.precision, towers=config.towers, cache=config.cache)
    classes, names, encoder = predictor.classes, predictor.about.names, predictor.encoder
    images = scored_split(dataset).with_classes(classes, names)
    inputs: dict[str, Any] = {"model": stored, "data.root": images, "the templates": repr(templates)}
    with open_run(config, workdir, inputs, notes={"clip": msgspec.to_builtins(stored.about.clip)}) as job:
        if job.results is not None:
            return job.results
        job.reserve("report.html")
        prompts, text = {}, None
        if encoder and encoder.clip and encoder.clip.has_text:
            prompts = dict(zip(classes, class_prompts(names, templates), strict=True))
            text = encoder.embed_prompts(list(prompts.values()))
        scores = score_dataset(predictor, dataset, text)
        results = scores.summary() | {"root": config.data.root, "layout": dataset.layout}
        results |= _training_pictures(predictor, dataset, scores)
        if hosts.is_leader():
            write_report(
                job.path, config.name, results, predictor=predictor, scores=scores, split="test", prompts=prompts
            )
        return job.finish(results)


def score_dataset(predictor: Predictor, dataset: Dataset, text: np.ndarray | None) -> Scores:
    """ImageNet's variants are scored over the classes that they have; any other set over all of the model's."""
    images = scored_split(dataset).with_classes(predictor.classes, predictor.about.names)
    if predictor.encoder is None:
        opinions = predictor.opinions(images)
        return Scores(images, opinions.labels[:, 0], opinions.probabilities[:, 0])
    variant = dataset.name in KNOWN_SETS and KNOWN_SETS[dataset.name].test_only
    return score(predictor.model, predictor.encoder, images, text, only_present=variant)


def _training_pictures(predictor: Predictor, dataset: Dataset, scores: Scores) -> dict[str, Any]:
    """Says so if the model learned from the pictures that it is scored on, or if that cannot be ruled out."""
    results: dict[str, Any] = {}
    if predictor.familiarity and scores.looks:
        if not (count := int(predictor.familiarity.has_seen(scores.looks.embeddings).sum())):
            return {}
        results["num_test_also_in_train"] = count
        warning = f"The model learned from {count} of these {len(scores.images)} pictures, so accuracy is too high."
    elif dataset.test or dataset.val:
        return {}
    else:
        warning = (
            "The set has no test split, so all of it is scored. If the model learned from it, accuracy is too high."
        )
    _logger.warning(warning)
    return results | {"warning": warning}
