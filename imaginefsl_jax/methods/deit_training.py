"""Supervised training by DeiT's recipe: OFDB's pre-training and fine-tuning."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from imaginefsl_jax.augment import mixing
from imaginefsl_jax.augment.deit import DeitRecipe, deit
from imaginefsl_jax.image_set import ValueRange
from imaginefsl_jax.methods.supply import DeviceInput
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.training.method import Batch, Method, Metrics
from imaginefsl_jax.weights import Arrays, Frozen

# DeiT's schedule starts and ends at these rates, whatever its peak.
_FIRST_RATE, _LAST_RATE = 1e-6, 1e-5
_MOMENTUM = 0.9


@dataclasses.dataclass(frozen=True)
class Optimisation:
    optimizer: str  # "adamw" or "sgd"
    peak_rate: float
    weight_decay: float
    steps: int
    warmup_steps: int


@dataclasses.dataclass(frozen=True)
class Targets:
    """How labels are softened. `mixup` and `cutmix` are Beta parameters, and 0 turns one off."""

    smoothing: float = 0.1
    mixup: float = 0.8
    cutmix: float = 1.0


class DeitTraining(Method):
    def __init__(
        self,
        network: networks.Network,
        classes: Sequence[str],
        source: DeviceInput,
        recipe: DeitRecipe,
        targets: Targets,
        optimisation: Optimisation,
        value_range: ValueRange | None = None,
    ) -> None:
        super().__init__(optimisation.steps)
        self.network, self.source, self.value_range = network, source, value_range
        self.classes, self.recipe, self.targets = tuple(classes), recipe, targets
        self.uses_adamw = optimisation.optimizer == "adamw"
        self.peak_rate = Frozen(jnp.float32(optimisation.peak_rate))
        self.weight_decay = Frozen(jnp.float32(optimisation.weight_decay))
        self.warmup_steps = Frozen(jnp.int32(optimisation.warmup_steps))

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        source_key, mix_key = jax.random.split(key)
        pictures, extents = self.source(batch, jax.random.split(source_key, len(batch["label"])))
        images = deit(batch["keys"], pictures, extents, self.recipe)
        targets = mixing.smoothed_targets(batch["label"], len(self.classes), self.targets.smoothing)
        if self.targets.mixup or self.targets.cutmix:
            drawn = mixing.draw_mix(mix_key, self.recipe.size, self.targets.mixup, self.targets.cutmix)
            images, targets = mixing.mix(images, targets, drawn)
        return {"image": images, "target": targets}

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        return optax.softmax_cross_entropy(self.network(chunk["image"], chunk["keys"]), chunk["target"]).mean(), {}

    def rate(self, step: jax.Array) -> jax.Array:
        """timm's schedule: the warm-up takes the place of the start of the cosine, and does not delay it."""
        peak, warmup = self.peak_rate[...], self.warmup_steps[...]
        first = jnp.minimum(_FIRST_RATE, peak)
        rising = first + (peak - first) * step / jnp.maximum(warmup, 1)
        return jnp.where(step < warmup, rising, self.cosine(peak, jnp.minimum(_LAST_RATE, peak), step))

    def optimizer(self, step: jax.Array) -> optax.GradientTransformation:
        rate, decay = self.rate(step), self.weight_decay[...]
        if self.uses_adamw:
            return optax.adamw(rate, weight_decay=decay, mask=_decayed)
        # timm's "sgd" is Nesterov's.
        return optax.chain(optax.add_decayed_weights(decay, _decayed), optax.sgd(rate, _MOMENTUM, nesterov=True))

    def after_update(self, statistics: Metrics, step: jax.Array) -> Metrics:
        return {"learning_rate": self.rate(step)}

    def example_bytes(self) -> int:
        return self.network.example_bytes()

    def result(self) -> StoredModel:
        return networks.store(self.network, self.classes, self.value_range)


def _decayed(params: Arrays) -> dict[str, bool]:
    """As in timm, biases, norms, positions and the class token are not decayed."""
    return {name: name.endswith(".kernel") for name in params}
