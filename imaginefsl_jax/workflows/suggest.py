"""The `suggest` job."""

import logging
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.evaluation.encoder import Encoder, open_encoder
from imaginefsl_jax.inputs.text_files import csv_text
from imaginefsl_jax.methods.predictor import Predictor, restore
from imaginefsl_jax.methods.suggestions import suggest
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.predict import pictures_of, unreadable_results
from imaginefsl_jax.workflows.reports.prediction_pages import write_contact_sheet
from imaginefsl_jax.workflows.run_record import Input
from imaginefsl_jax.workflows.workdir import open_run

_TABLE, _PAGE = "suggestions.csv", "suggestions.html"
_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    images = pictures_of(config)
    inputs: dict[str, Input] = {"images": images, "count": str(config.count)}  # Another count begins the run again.
    judge: Predictor | Encoder
    if config.model:
        inputs["model"] = stored = open_model(config.model, clip=config.clip, precision=config.precision)
        judge = restore(stored, config.clip, config.precision, towers=config.towers, cache=config.cache)
        preprocessing = judge.about.preprocessing
    else:
        judge = open_encoder(config.clip, config.towers, config.precision, cache=config.cache)
        inputs["the towers"], preprocessing = judge.backbones, judge.preprocessing
    with open_run(config, workdir, inputs, ("count",), refreshes=True) as job:
        if job.results is not None:
            return job.results
        job.reserve(_TABLE, _PAGE)
        skipped: list[int] = []

        def skip(index: int, message: str) -> None:
            _logger.warning(message)
            skipped.append(index)

        chosen = images.select(suggest(images, config.count, judge, skip))

        def written() -> dict[str, Any]:
            assert preprocessing is not None
            results = {"num_suggested": len(chosen)} | unreadable_results(images, skipped)
            write_atomic(job.path / _TABLE, csv_text([path] for path in ("path", *chosen.ids)))
            write_contact_sheet(job.path, chosen, preprocessing)
            return results | {"suggestions": str(job.path / _TABLE), "contact_sheet": str(job.path / _PAGE)}

        return job.finish(hosts.on_leader(written))
