"""Pre-trains on fractal categories, or on a labelled set as a control."""

import logging
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.augment.dots import STYLES
from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.fractals import manifest, search
from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.inputs.controls import with_control
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.methods.deit_training import DeitTraining
from imaginefsl_jax.methods.supply import Supply, fractal_examples
from imaginefsl_jax.workflows.ofdb.plan import TrainingPlan
from imaginefsl_jax.workflows.workdir import open_run

# The parameters of the categories that a run trains on, in its workdir.
CATEGORIES_FILE = "categories.json"
_BATCH_SIZE, _CATEGORIES, _DIMENSIONS = 256, 1000, 2
_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    plan = TrainingPlan.from_config(config, _BATCH_SIZE)
    root = config.data.root
    if not root or (not root.startswith("tfds:") and manifest.holds_categories(root)):
        return _on_fractals(plan, workdir)
    return _on_pictures(plan, workdir)


def _on_fractals(plan: TrainingPlan, workdir: str | None) -> dict[str, Any]:
    config, data = plan.config, plan.config.data
    if data.shots is not None or data.control != "colour":
        raise UserError("data.shots and data.control apply to labelled pictures. Give those in data.root.")
    if data.dots:
        check_choice("data.dots", data.dots, STYLES)
    count = _CATEGORIES if data.categories is None else data.categories
    dimensions = _DIMENSIONS if data.dimensions is None else data.dimensions
    search.check_request(count, dimensions, config.seed)
    given = _read_categories(data, config.seed) if data.root else None
    with open_run(config, workdir, plan.inputs() | ({"data.root": given} if given else {})) as job:
        if job.results is not None:
            return job.results
        job.reserve(CATEGORIES_FILE)
        plan = plan.settled(job)
        categories = given or _generate(job.path / CATEGORIES_FILE, count, dimensions, config.seed)
        if hosts.is_leader():
            manifest.write_manifest(job.path / CATEGORIES_FILE, manifest.Manifest(categories))
        examples = fractal_examples(categories, dots=bool(data.dots), batch_size=plan.batch_size, seed=config.seed)
        return plan.train(job, _method(plan, examples), examples, None, None)


def _on_pictures(plan: TrainingPlan, workdir: str | None) -> dict[str, Any]:
    config, data = plan.config, plan.config.data
    if data.dots or data.categories is not None or data.dimensions is not None:
        raise UserError(
            f"data.dots, data.categories and data.dimensions need fractal parameters, and {data.root} is not a set of "
            "them. Give the workdir of ofdb_generate (not its images folder), or the authors' CSV files."
        )
    images = open_dataset(data.root, label_column=data.label_column).train
    if data.shots is not None:
        images = images.shots(data.shots, config.seed)
    converted = with_control(images, data.control)
    with open_run(config, workdir, plan.inputs() | {"data.root": images}) as job:
        if job.results is not None:
            return job.results
        plan = plan.settled(job, images)
        examples = plan.examples(converted, shrink=True)
        return plan.train(job, _method(plan, examples), examples, None, None)


def _method(plan: TrainingPlan, examples: Supply) -> DeitTraining:
    config = plan.config
    optimisation = plan.optimisation(config.steps, config.learning_rate, config.weight_decay, config.warmup)
    return plan.method(examples, optimisation, config.data.dots)


def _read_categories(data: ConfigDict, seed: int) -> Categories:
    categories = manifest.read_categories(data.root, seed)
    if data.dimensions not in (None, categories.dimensions) or (data.categories or 0) > len(categories):
        raise UserError(
            f"{data.root} holds {len(categories)} categories in {categories.dimensions}D. "
            "Leave data.categories and data.dimensions unset."
        )
    return categories.select(range(data.categories or len(categories)))


def _generate(saved: epath.Path, count: int, dimensions: int, seed: int) -> Categories:
    if saved.exists():
        return manifest.read_categories(saved)
    _logger.info("There is no data.root, so this run generates %d %dD fractal categories.", count, dimensions)
    return search.find_categories(count, dimensions, seed)
