"""Fine-tunes a pre-trained network on a labelled set, or trains one from scratch."""

import logging
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.workflows.ofdb.plan import TrainingPlan
from imaginefsl_jax.workflows.workdir import open_run

# The paper's two recipes: AdamW for ImageNet-1k and SGD for every other set.
RECIPES: dict[str, dict[str, Any]] = {
    "sgd": {"batch_size": 768, "epochs": 1000, "learning_rate": 1e-2, "weight_decay": 1e-4, "warmup": 10 / 1000},
    "adamw": {"batch_size": 1024, "epochs": 300, "learning_rate": 1e-3, "weight_decay": 0.05, "warmup": 5 / 300},
}
_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    if not config.data.root:
        raise UserError("There is no data to train on. Add --config.data.root=FOLDER or --config.data.root=tfds:NAME.")
    recipe = {key: value if config[key] is None else config[key] for key, value in RECIPES[config.optimizer].items()}
    plan = TrainingPlan.from_config(config, recipe["batch_size"])
    dataset = open_dataset(config.data.root, label_column=config.data.label_column)
    images = dataset.train if config.data.shots is None else dataset.train.shots(config.data.shots, config.seed)
    splits = [split for split in (images, dataset.val, dataset.test) if split]
    with open_run(config, workdir, plan.inputs() | {"data.root": splits}) as job:
        if job.results is not None:
            return job.results
        plan = plan.settled(job, images)
        if not plan.pretrained:
            _logger.info("There is no pretrained network, so this run starts from random weights.")
        steps = config.steps or recipe["epochs"] * max(1, len(images) // plan.batch_size)
        optimisation = plan.optimisation(steps, recipe["learning_rate"], recipe["weight_decay"], recipe["warmup"])
        examples = plan.examples(images, shrink=False)
        return plan.train(job, plan.method(examples, optimisation), examples, dataset.val, dataset.test)
