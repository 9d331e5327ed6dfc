"""The `evaluate` job: a saved model on any labelled set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.embeddings import embed_classes
from imaginefsl_jax.evaluation.report import write_report
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.inputs.datasets import Dataset, open_dataset
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS
from imaginefsl_jax.inputs.prompts import class_prompts, read_templates
from imaginefsl_jax.methods.classifier import Classifier
from imaginefsl_jax.methods.registry import restore
from imaginefsl_jax.methods.scoring import score
from imaginefsl_jax.workflows.few_shot.data import held_out
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.workdir import open_run


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    stored = open_model(config.model, clip=config.clip, precision=config.precision)
    if "classes" in stored.spec.get("assumed", ()):
        raise UserError(f"{config.model} does not name its classes. List them in its _info.json (see docs/pytorch.md).")
    if not config.data.root:
        raise UserError("data.root is not set. Give a labelled set: --config.data.root=photos/")
    dataset = open_dataset(config.data.root)
    templates = read_templates(config.data.templates) if config.data.templates else dataset.templates
    predictor = restore(stored, config.clip, config.precision)
    classes, names = predictor.classes, predictor.names
    images = held_out(dataset).with_classes(classes, names)
    inputs = {"model": stored.fingerprint(), "data.root": images.fingerprint(), "the templates": repr(templates)}
    with open_run(config, workdir, inputs, notes={"clip": stored.spec.get("clip")}) as job:
        if job.results is not None:
            return job.results
        prompts = {}
        if predictor.clip is not None:
            prompts = dict(zip(classes, class_prompts(names, templates), strict=True))
            text = embed_classes(predictor.clip, names, templates)
            scores = score_dataset(predictor.model, predictor.clip, dataset, classes, names, text)
        else:
            rows = [(p.argmax(-1), p.max(-1)) for _, p in predictor.probabilities(images)]
            scores = Scores(images, *map(np.concatenate, zip(*rows, strict=True)))
        if hosts.is_leader():
            write_report(job.path, config.name, scores.summary(), scores, "test", prompts, [])
        return job.finish(scores.summary())


def score_dataset(
    classifier: Classifier,
    clip: Backbone,
    dataset: Dataset,
    classes: Sequence[str],
    names: Sequence[str],
    text: np.ndarray,
) -> Scores:
    """ImageNet's variants are scored over the classes that they have; any other set over all of the model's."""
    variant = dataset.name in KNOWN_SETS and KNOWN_SETS[dataset.name].test_only
    return score(classifier, clip, held_out(dataset).with_classes(classes, names), text, only_present=variant)
