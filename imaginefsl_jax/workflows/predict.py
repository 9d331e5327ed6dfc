"""The `predict` job."""

import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.class_matching import UNLABELLED
from imaginefsl_jax.config import BEST_CLIP
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.known_sets import DEFAULT_TEMPLATE
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.inputs.names import readable_names
from imaginefsl_jax.inputs.prompts import read_templates
from imaginefsl_jax.inputs.text_files import csv_text, read_lines
from imaginefsl_jax.methods.fitting import from_names
from imaginefsl_jax.methods.predictor import Opinions, Predictor, restore
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.reports.prediction_pages import write_predictions_page
from imaginefsl_jax.workflows.run_record import Input
from imaginefsl_jax.workflows.sorting import sort_into
from imaginefsl_jax.workflows.workdir import open_run

_TABLE, _PAGE, _SORTED = "predictions.csv", "report.html", "sorted"
# A change in these begins the run again, as new pictures do, and is not refused.
_CHANGEABLE = ("sort", "unknown_share")
_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    if config.model and (config.classes or config.templates):
        raise UserError("A model has its own classes and prompts. Give either model, or classes and templates.")
    if not (config.model or config.classes):
        raise UserError("model is not set. Give a run's workdir, or else class names: --config.classes=owl,robin")
    stored = open_model(config.model, clip=config.clip, precision=config.precision) if config.model else None
    images = pictures_of(config)
    inputs: dict[str, Input] = {"model": stored, "images": images} | {key: str(config[key]) for key in _CHANGEABLE}
    if stored:
        predictor = restore(stored, config.clip, config.precision, towers=config.towers, cache=config.cache)
    else:
        predictor = _from_names(config)
        inputs["model"] = predictor.stored()
    notes = {"clip": msgspec.to_builtins(predictor.about.clip)}
    with open_run(config, workdir, inputs, _CHANGEABLE, notes=notes, refreshes=True) as job:
        if job.results is not None:
            return job.results
        job.reserve(_TABLE, _PAGE, *[_SORTED] * config.sort)
        opinions = predictor.opinions(
            images, unknown_share=config.unknown_share, on_error=lambda index, message: _logger.warning(message)
        )
        unreadable = unreadable_results(images, np.setdiff1d(np.arange(len(images)), opinions.indices).tolist())

        def written() -> dict[str, Any]:
            results = {"num_predicted": len(opinions.indices), "num_unknown": int(opinions.unknown.sum())}
            write_atomic(job.path / _TABLE, csv_text(_rows(predictor.classes, images, opinions)))
            write_predictions_page(job.path, predictor, images, opinions)
            places = {"predictions": str(job.path / _TABLE), "report": str(job.path / _PAGE)}
            if config.sort:
                paths = [images.ids[index] for index in opinions.indices.tolist()]
                labels = np.where(opinions.unknown, UNLABELLED, opinions.labels[:, 0]).tolist()
                results["num_copied"] = sort_into(job.path / _SORTED, paths, labels, predictor.classes)
                places["sorted"] = str(job.path / _SORTED)
            return results | unreadable | places

        return job.finish(hosts.on_leader(written))


def pictures_of(config: ConfigDict) -> ImageSet:
    if not config.images:
        raise UserError("images is not set. Give a file, a folder or a glob: --config.images=new_photos/")
    return find_images(config.images)


def unreadable_results(images: ImageSet, indices: Sequence[int]) -> dict[str, Any]:
    paths = [images.ids[index] for index in sorted(indices)]
    if len(paths) == len(images):
        raise UserError(f"None of the pictures can be read: {abridged(paths)}. Replace them.")
    return {"num_unreadable": len(paths), "unreadable": paths} if paths else {}


def _from_names(config: ConfigDict) -> Predictor:
    if config.towers:
        raise UserError("towers cannot read class names. Leave it out, and choose the model with clip.")
    classes = list(map(str, config.classes))
    if len(classes) == 1 and (os.path.splitext(classes[0])[1] or storage.exists(classes[0])):
        classes = read_lines(classes[0])
    templates = read_templates(config.templates or DEFAULT_TEMPLATE)
    encoder = open_encoder(config.clip or BEST_CLIP, (), config.precision, cache=config.cache)
    return from_names(encoder, classes, readable_names(classes), templates)


def _rows(classes: Sequence[str], images: ImageSet, opinions: Opinions) -> Iterator[list[str]]:
    yield ["path", "label", "probability", "unknown", "second_label", "second_probability"]
    for row, index in enumerate(opinions.indices.tolist()):
        first, second = (
            [classes[label], f"{probability:.6f}"]
            for label, probability in zip(opinions.labels[row], opinions.probabilities[row], strict=True)
        )
        yield [images.ids[index], *first, "true" if opinions.unknown[row] else "false", *second]
