"""What ofdb_pretrain and ofdb_finetune share: from settings to a trained, saved and tested network."""

import dataclasses
from typing import Any

import jax
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.augment.deit import DeitRecipe
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.precision import choose_precision
from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.evaluation.inference import collect_outputs, compiled
from imaginefsl_jax.image_set import ImageSet, ValueRange
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.inputs.value_range import with_value_range
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.deit_training import DeitTraining, Optimisation, Targets
from imaginefsl_jax.methods.supply import Supply, picture_examples
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.architecture import ARCHITECTURES, Architecture
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.training.loop import train
from imaginefsl_jax.training.metrics import read_metrics
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.run_record import Input
from imaginefsl_jax.workflows.workdir import Run

# `learning_rate` is the rate for a batch of this size, and is scaled in proportion, as in the authors' code.
_REFERENCE_BATCH = 512
# Mixup and CutMix pair the examples on each device.
_MIXED_TOGETHER = 2


def read_network(path: str, key: str) -> StoredModel:
    """The network in a workdir, a model folder, a checkpoint or a timm file."""
    stored = open_model(path, key)
    if stored.kind != networks.KIND:
        raise UserError(f"{path} holds a {stored.kind} model. Give one from ofdb_pretrain or ofdb_finetune.")
    return stored


@dataclasses.dataclass(frozen=True)
class TrainingPlan:
    """A run's settings once checked, before any picture is read."""

    config: ConfigDict
    batch_size: int  # the default, until `settled`
    architecture: Architecture
    pretrained: StoredModel | None
    value_range: ValueRange | None = None

    @classmethod
    def from_config(cls, config: ConfigDict, batch_size: int) -> "TrainingPlan":
        choose_precision(config.precision)
        if config.batch_size:
            sharding.fit_batch_size(config.batch_size, batch_size, _MIXED_TOGETHER)
        pretrained = read_network(config.pretrained, "pretrained") if config.pretrained else None
        sizes = config.network.to_dict()
        name = sizes.pop("name")
        if pretrained and not name:
            architecture = networks.stored_architecture(pretrained)
        else:
            check_choice("network.name", name or "vit_tiny", ARCHITECTURES)
            architecture = ARCHITECTURES[name or "vit_tiny"]
        architecture = architecture.resized(**sizes)
        if pretrained:
            networks.check_transfer(networks.stored_architecture(pretrained), architecture)
        return cls(config, batch_size, architecture, pretrained)

    def settled(self, run: Run, images: ImageSet | None = None) -> "TrainingPlan":
        """The plan with the batch size that the run began with, and the range of its training pictures."""
        size = run.batch_size(self.config.batch_size, self.batch_size, _MIXED_TOGETHER)
        return dataclasses.replace(self, batch_size=size, value_range=run.value_range(images) if images else None)

    def inputs(self) -> dict[str, Input]:
        return {"pretrained": self.pretrained} if self.pretrained else {}

    def examples(self, images: ImageSet, shrink: bool) -> Supply:
        return picture_examples(
            with_value_range(images, self.value_range),
            most_bytes=self.config.data.device_gigabytes * 1e9,
            shrink=shrink,
            size=self.architecture.image_size,
            smallest_crop=self.config.augment.smallest_crop,
            batch_size=self.batch_size,
            seed=self.config.seed,
        )

    def optimisation(self, steps: int, learning_rate: float, weight_decay: float, warmup: float) -> Optimisation:
        peak = learning_rate * self.batch_size / _REFERENCE_BATCH
        return Optimisation(self.config.optimizer, peak, weight_decay, steps, round(warmup * steps))

    def method(self, examples: Supply, optimisation: Optimisation, dots: str = "") -> DeitTraining:
        config, augment = self.config, self.config.augment.to_dict()
        if len(examples.classes) < 2:
            raise UserError("Training needs at least two classes. Give data.root a folder for each class.")
        network = networks.new_network(self.architecture, len(examples.classes), config.drop_path, config.seed)
        if self.pretrained:
            network = networks.start_from(network, self.pretrained)
        network = with_precision(network, choose_precision(config.precision))
        targets = Targets(config.label_smoothing, augment.pop("mixup"), augment.pop("cutmix"))
        recipe = DeitRecipe(size=self.architecture.image_size, dots=dots, **augment)
        return DeitTraining(network, examples.classes, examples.source, recipe, targets, optimisation, self.value_range)

    def train(
        self, run: Run, method: DeitTraining, examples: Supply, val: ImageSet | None, test: ImageSet | None
    ) -> dict[str, Any]:
        """Trains, saves the last weights (nothing is chosen on `val` or `test`) and finishes the run."""
        method = train(method, examples.batches, self.batch_size, self.config, run.path)
        run.save_model(method.result())
        results: dict[str, Any] = {
            "steps": int(method.steps[...]),
            "batch_size": self.batch_size,
            "num_classes": len(examples.classes),
            "parameters": weights.count(method.network),
        }
        if rows := read_metrics(run.path):
            results["loss"] = rows[-1]["loss"]
        if val:
            results |= {"val_accuracy": self._accuracy(method.network, val), "num_val": len(val)}
        if test:
            results |= {"accuracy": self._accuracy(method.network, test), "num_test": len(test)}
        return run.finish(results)

    def _accuracy(self, network: networks.Network, images: ImageSet) -> float:
        predicted = collect_outputs(
            compiled(_best_class, network),
            images,
            preprocessing=Preprocessing(networks.framing_of(self.architecture), self.value_range),
            tokens=networks.count_tokens(self.architecture),
        )
        return round(100 * float((predicted == images.labels).mean()), 2)


def _best_class(network: networks.Network, pixels: jax.Array) -> jax.Array:
    return network(pixels).argmax(-1)
