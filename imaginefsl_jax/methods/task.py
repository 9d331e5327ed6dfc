"""What a few-shot method may learn from. Test pictures are not part of it."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from etils import epath

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.evaluation.encoder import Encoder
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.models.model_store import About, StoredModel


@dataclasses.dataclass(frozen=True)
class Task:
    """All labelled sets are on the class list of `shots`, which has no pictures when only generated ones are used."""

    encoder: Encoder
    shots: ImageSet
    prompts: list[list[str]]
    named: list[bool]  # whether a class's prompts say anything about it
    synthetic: ImageSet | None = None
    validation: ImageSet | None = None
    unlabelled: ImageSet | None = None
    pretrained: StoredModel | None = None
    balances: bool = True  # whether training draws classes equally often; a run that began in format 1 did not

    @property
    def clip(self) -> Backbone:
        """The image-text model, which only `instant` can do without."""
        assert self.encoder.clip is not None
        return self.encoder.clip

    @property
    def classes(self) -> int:
        return len(self.shots.classes)

    @property
    def about(self) -> About:
        return self.encoder.about(self.shots.classes, self.shots.names)

    @functools.cached_property
    def text(self) -> np.ndarray:
        """A unit embedding for each class."""
        return self.encoder.embed_prompts(self.prompts)


@dataclasses.dataclass(frozen=True)
class Place:
    """Where training keeps its checkpoints and logs, if anywhere, and how it settles on a batch size."""

    folder: epath.Path | None = None
    batch_size: Callable[[int | None, int, int], int] = sharding.fit_batch_size
