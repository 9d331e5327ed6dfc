"""The `homdino` job."""

import logging
import math
from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.inputs.loader import training_batches
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.homdino import CROP_AREA, HomDino, Network, Recipe
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.models.clip import Clip, load_clip
from imaginefsl_jax.models.heads import HeadConfig
from imaginefsl_jax.training.loop import train
from imaginefsl_jax.training.metrics import read_metrics
from imaginefsl_jax.training.workdir import open_run

_PAPER_BATCH = 200
_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    images = _base_set(config)
    clip = load_clip(config.clip, config.precision)
    inputs = {"clip": clip.fingerprint} | ({"data.root": images.fingerprint()} if config.data.root else {})
    with open_run(config, workdir, inputs, notes={"clip": clip.identity()}) as job:
        if job.results is not None:
            return job.results
        batch_size = job.batch_size(config.batch_size, _PAPER_BATCH)
        method = with_precision(_method(config, clip, len(images), batch_size), clip.precision)

        def batches(first_step: int, rows: slice) -> Any:
            shape: dict[str, Any] = {"batch_size": batch_size, "size": clip.config.size, "views": 2, "rows": rows}
            return training_batches(images, area=CROP_AREA, seed=config.seed, start_step=first_step, **shape)

        job.save_model(train(method, batches, batch_size, config, job.path).result())
        last = read_metrics(job.path)[-1] if hosts.is_leader() else {}
        shown = {key: last[key] for key in ("loss", "teacher_entropy", "prototypes_in_use") if key in last}
        return job.finish(shown | {"steps": int(method.steps[...]), "batch_size": batch_size})


def _base_set(config: ConfigDict) -> ImageSet:
    if config.data.root:
        return open_images(config.data.root)
    from imaginefsl_jax.fractals.base_set import fractal_base_set

    _logger.warning(
        "data.root is not set, so this run pretrains on %d generated fractals, two renderings of one being its two "
        "views. The paper uses generated photographs: make them with `synthesize` and set data.root.",
        config.data.fractal_categories,
    )
    return fractal_base_set(config.data.fractal_categories, config.seed)


def _method(config: ConfigDict, clip: Clip, examples: int, batch_size: int) -> HomDino:
    steps = config.steps or math.ceil(config.epochs * examples / batch_size)
    rate = 1e-4 * batch_size / 1024 if config.learning_rate is None else config.learning_rate
    recipe = Recipe(
        steps=steps,
        learning_rate=(rate, min(rate, config.final_learning_rate)),
        # The first epoch, or the same share of a run that `steps` cuts short.
        frozen_prototype_steps=math.ceil(min(examples / batch_size, steps / config.epochs)),
        momentum=(config.teacher_momentum, 1.0),
        mim_weight=config.mim_weight,
    )
    adapter = AdapterConfig.for_width(clip.config.output, config.adapter.depth, config.adapter.pooling)
    student = Network(clip.config.width, adapter, HeadConfig(**config.heads), config.drop_path, nnx.Rngs(config.seed))
    return HomDino(clip.image, student, recipe, clip.identity())
