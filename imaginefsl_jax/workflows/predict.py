"""The `predict` job."""

import codecs
import io
import logging
from typing import IO, Any, cast

import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.disk.files import open_atomic
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs.datasets import find_images
from imaginefsl_jax.inputs.text_files import csv_writer
from imaginefsl_jax.methods.registry import restore
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.workdir import open_run

_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    stored = open_model(config.model, clip=config.clip, precision=config.precision)
    if not config.images:
        raise UserError("images is not set. Give a file, a folder or a glob: --config.images=new_photos/")
    images = find_images(config.images)
    predictor = restore(stored, config.clip, config.precision)
    # A finished run is done again, since the folder or the model may have changed and nothing else is at stake.
    with open_run(config, workdir, notes={"clip": stored.spec.get("clip")}) as job:
        labelled = np.zeros(len(images), bool)
        batches = predictor.probabilities(images, on_error=lambda index, message: _logger.warning(message))
        with open_atomic(job.path / "predictions.csv") if hosts.is_leader() else io.BytesIO() as stream:
            writer = csv_writer(cast(IO[str], codecs.getwriter("utf-8")(stream)))
            writer.writerow(["path", "label", "probability"])
            for indices, probabilities in batches:
                labelled[indices] = True
                for index, row in zip(indices.tolist(), probabilities, strict=True):
                    writer.writerow([images.ids[index], predictor.classes[row.argmax()], f"{row.max():.6f}"])
        unreadable = [images.ids[index] for index in np.flatnonzero(~labelled).tolist()]
        if len(unreadable) == len(images):
            raise UserError(f"None of the pictures can be read: {abridged(unreadable)}. Replace them.")
        results: dict[str, Any] = {"num_predicted": int(labelled.sum())}
        if unreadable:
            results |= {"num_unreadable": len(unreadable), "unreadable": unreadable}
        return job.finish(results | {"predictions": str(job.path / "predictions.csv")})
