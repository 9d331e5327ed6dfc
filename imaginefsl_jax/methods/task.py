"""What a few-shot method may learn from. Test images are not part of it."""

import dataclasses
import functools
from typing import Any

import numpy as np

from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.evaluation.embeddings import embed_prompts
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.backbones.backbone import Backbone


@dataclasses.dataclass(frozen=True)
class Task:
    """All sets are on the class list of `shots`, which has no images when only generated ones are used."""

    clip: Backbone
    shots: ImageSet
    prompts: list[list[str]]
    named: list[bool]  # whether a class's prompts say anything about it
    synthetic: ImageSet | None = None
    validation: ImageSet | None = None
    pretrained: StoredModel | None = None
    findings: dict[str, Any] = dataclasses.field(default_factory=dict)  # for results.json

    @property
    def classes(self) -> int:
        return len(self.shots.classes)

    @functools.cached_property
    def text(self) -> np.ndarray:
        """A unit embedding for each class."""
        return embed_prompts(self.clip, self.prompts)
