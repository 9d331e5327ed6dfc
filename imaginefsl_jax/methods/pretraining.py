"""What every way of pretraining the adapter has in common."""

import dataclasses
import math
from collections.abc import Callable, Generator, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.identity import Identity
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.loader import training_batches
from imaginefsl_jax.models.adapter import Adapter, AdapterConfig
from imaginefsl_jax.models.model_store import ADAPTER_KIND, About, StoredModel
from imaginefsl_jax.training.method import Batch, Method
from imaginefsl_jax.training.optimizers import adamw, not_bias_or_norm
from imaginefsl_jax.weights import Arrays


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a pretraining method is made from."""

    config: ConfigDict
    clip: Backbone
    images: ImageSet
    batch_size: int

    @property
    def steps(self) -> int:
        return self.config.steps or math.ceil(self.config.epochs * len(self.images) / self.batch_size)

    @property
    def adapter(self) -> AdapterConfig:
        return AdapterConfig.for_width(self.clip.config.output, self.config.adapter.depth, self.config.adapter.pooling)

    def learning_rate(self, per_example: float) -> float:
        """The configured rate, or else one that grows with the batch."""
        return per_example * self.batch_size if self.config.learning_rate is None else self.config.learning_rate


class Pretraining(Method):
    kind: ClassVar[str]
    paper_batch: ClassVar[int] = 200
    crop_area: ClassVar[tuple[float, float]] = (0.32, 1.0)
    views: ClassVar[int] = 1  # crops of each example, from different pictures where the set has them

    @classmethod
    def check(cls, images: ImageSet) -> None:
        """Refuses a base set that the method cannot use."""

    @classmethod
    def create(cls, setup: Setup) -> Self:
        raise NotImplementedError

    @classmethod
    def batches(cls, setup: Setup, first_step: int, rows: slice) -> Generator[Batch, None, None]:
        return training_batches(
            setup.images,
            batch_size=setup.batch_size,
            size=setup.clip.config.size,
            area=cls.crop_area,
            seed=setup.config.seed,
            start_step=first_step,
            views=cls.views,
            rows=rows,
        )

    def trouble(self, metrics: Mapping[str, Any]) -> str:
        """What to tell the user if the last row of the log shows that the run has failed to learn."""
        return ""


def pretrained_adapter(clip: Identity, adapter: AdapterConfig, arrays: Arrays) -> StoredModel:
    """What every method leaves. Fine-tuning reads the arrays named `adapter.…`."""
    return StoredModel(ADAPTER_KIND, About(clip), {"adapter": adapter}, arrays)


@dataclasses.dataclass(frozen=True)
class WarmCosine:
    """AdamW whose rate rises from 0 in a line and falls to 0 on a cosine."""

    steps: int
    warmup_steps: int
    peak: float
    weight_decay: float
    b2: float

    @classmethod
    def of(cls, setup: Setup, rate_per_example: float, b2: float = 0.999) -> Self:
        warmup = min(max(0, int(setup.config.warmup * setup.steps)), setup.steps - 1)
        return cls(setup.steps, warmup, setup.learning_rate(rate_per_example), setup.config.weight_decay, b2)

    def rate(self, step: jax.Array) -> jax.Array:
        return self.peak * jnp.asarray(optax.warmup_cosine_decay_schedule(0, 1, self.warmup_steps, self.steps)(step))

    def optimizer(self, step: jax.Array) -> optax.GradientTransformation:
        return adamw({"": self.rate(step)}, self.weight_decay, not_bias_or_norm, self.b2)


class WithoutTeacher(Pretraining):
    """The adapter, and any head that a subclass adds, trained by gradient alone on frozen tokens."""

    def __init__(self, setup: Setup, schedule: WarmCosine, rngs: nnx.Rngs, drop_path: float = 0.0) -> None:
        super().__init__(setup.steps)
        self.tower, self.clip = setup.clip.image, setup.clip.identity
        self.adapter, self.schedule = Adapter(setup.adapter, rngs, drop_path), schedule

    def optimizer(self, step: jax.Array) -> optax.GradientTransformation:
        return self.schedule.optimizer(step)

    def example_bytes(self) -> int:
        return 2 * self.adapter.stack.example_bytes(self.tower.config.tokens)

    def result(self) -> StoredModel:
        return pretrained_adapter(self.clip, self.adapter.config, weights.arrays(self, nnx.Param))


def in_chunks(function: Callable[[Batch], Any], batch: Batch, example_bytes: int, chunk_size: int | None) -> Any:
    """`function(batch)` in the memory of one chunk, for a loss that needs the whole batch at once.

    Such a method leaves `example_bytes()` at zero and runs its networks through this. The backward pass computes
    each chunk again, so gradients are those of the whole batch.
    """
    chunks = sharding.count_chunks(len(batch["keys"]), example_bytes, chunk_size)
    return sharding.map_chunks(function if chunks == 1 else jax.checkpoint(function), batch, chunks)
