"""The `homdino` job: pretrains the adapter by HoM-DINO, or by the method that the config names."""

import functools
import logging
from typing import Any

import msgspec
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.datasets import open_dataset, open_images
from imaginefsl_jax.inputs.value_range import with_value_range
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.pretraining import Setup
from imaginefsl_jax.methods.registry import pretraining_type
from imaginefsl_jax.training.loop import train
from imaginefsl_jax.training.metrics import read_metrics
from imaginefsl_jax.workflows.run_record import Input
from imaginefsl_jax.workflows.workdir import open_run

_SHOWN = ("loss", "teacher_entropy", "teacher_information", "prototypes_in_use", "train_accuracy")
_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    pretraining = pretraining_type(config.get("method", "homdino"))
    images = base_set(config)
    pretraining.check(images)
    clip = load_clip(config.clip, config.precision)
    inputs: dict[str, Input] = {"clip": clip}
    if config.data.root:
        inputs["data.root"] = images
    with open_run(config, workdir, inputs, notes={"clip": msgspec.to_builtins(clip.identity)}) as job:
        if job.results is not None:
            return job.results
        batch_size = job.batch_size(config.batch_size, pretraining.paper_batch)
        setup = Setup(config, clip, with_value_range(images, job.value_range(images)), batch_size)
        method = with_precision(pretraining.create(setup), clip.precision)
        batches = functools.partial(pretraining.batches, setup)
        job.save_model(train(method, batches, batch_size, config, job.path).result())
        last = read_metrics(job.path)[-1] if hosts.is_leader() else {}
        shown = {key: last[key] for key in _SHOWN if key in last}
        if last and (warning := method.trouble(last)):
            _logger.warning(warning)
            shown["warning"] = warning
        return job.finish(shown | {"steps": int(method.steps[...]), "batch_size": batch_size})


def base_set(config: ConfigDict) -> ImageSet:
    data = config.data
    if data.get("shots") is not None:
        return open_dataset(data.root, label_column=data.label_column).train.shots(data.shots, config.seed)
    if data.root:
        return open_images(data.root, data.label_column)
    from imaginefsl_jax.fractals.base_set import fractal_base_set

    _logger.warning(
        "data.root is not set, so this run pretrains on %d generated fractals, two renderings of one being its two "
        "views. The paper uses generated photographs: make them with `synthesize` and set data.root.",
        data.fractal_categories,
    )
    return fractal_base_set(data.fractal_categories, config.seed)
