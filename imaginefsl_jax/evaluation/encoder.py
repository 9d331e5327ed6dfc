"""The frozen side of a few-shot model: its backbones, how pictures reach them, and the cache of what they give."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np

from imaginefsl_jax import hosts
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.image_tower import ImageTower
from imaginefsl_jax.backbones.loading import load_backbone, load_clip
from imaginefsl_jax.config import BEST_CLIP, BEST_TOWERS
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.evaluation.feature_cache import FeatureCache
from imaginefsl_jax.evaluation.inference import collect_outputs, compiled
from imaginefsl_jax.evaluation.texts import embed_prompts
from imaginefsl_jax.image_set import ImageSet, ValueRange
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.inputs.near_copies import thumbnails
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.models.model_store import About

SUMMARY = "summary"  # the name of `summary_features` in the cache


def summary_features(tower: ImageTower, pixels: jax.Array) -> dict[str, jax.Array]:
    return {"tokens": tower.summary(pixels)[:, None]}


def _summary_and_thumbnail(tower: ImageTower, pixels: jax.Array) -> dict[str, jax.Array]:
    return summary_features(tower, pixels) | {"thumbnail": thumbnails(pixels)}


@jax.jit
def _embedding(features: dict[str, jax.Array]) -> jax.Array:
    return unit(features["tokens"][:, 0])


@dataclasses.dataclass(frozen=True)
class Encoder:
    """`clip` reads both pictures and class names, and `towers` read pictures alone."""

    clip: Backbone | None
    preprocessing: Preprocessing
    towers: tuple[Backbone, ...] = ()
    caches: bool = True

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        return self.towers if self.clip is None else (self.clip, *self.towers)

    @property
    def precision(self) -> Precision:
        return self.backbones[0].precision

    def about(self, classes: Sequence[str], names: Sequence[str]) -> About:
        clip = None if self.clip is None else self.clip.identity
        towers = tuple(tower.identity for tower in self.towers)
        return About(clip, towers, self.preprocessing, tuple(classes), tuple(names))

    def options(self, features: str | None = None) -> dict[str, Any]:
        """The keywords of `stream_outputs`. What is encoded is cached if it has a name, `features`."""
        tokens = max(backbone.config.tokens for backbone in self.backbones)
        cache = self._cache(self.backbones, features, self.preprocessing.framing) if features else None
        return {"preprocessing": self.preprocessing, "tokens": tokens, "cache": cache}

    def embed_images(self, images: ImageSet) -> np.ndarray:
        """Unit embeddings by the first backbone."""
        first = dataclasses.replace(self, clip=self.backbones[0], towers=())
        encode = compiled(_summary_and_thumbnail, self.backbones[0].image)
        return collect_outputs(_embedding, images, encode=encode, **first.options(SUMMARY))

    def embed_prompts(self, prompts: Sequence[Sequence[str]]) -> np.ndarray:
        assert self.clip is not None
        return embed_prompts(self.clip, prompts, cache=self._cache([self.clip], "prompts"))

    def _cache(self, backbones: Sequence[Backbone], *name: object) -> FeatureCache | None:
        # Hosts must all encode the same batches, whatever each one's disk holds.
        if not self.caches or hosts.several():
            return None
        return FeatureCache([backbone.fingerprint() for backbone in backbones], self.precision, *name)

    def framed(self, keeps: Literal["whole", "centre"], value_range: ValueRange | None = None) -> "Encoder":
        """All towers see one square, of the largest size that any of them was made for."""
        framing = max((backbone.framing for backbone in self.backbones), key=lambda framing: framing.size)
        return dataclasses.replace(self, preprocessing=Preprocessing(framing.keeping(keeps), value_range))


def open_encoder(clip: str, towers: Sequence[str] = (), precision: str = "auto", *, cache: bool = True) -> Encoder:
    """An encoder that sees whole pictures. With neither `clip` nor `towers`, it has the best pair that we know."""
    if not (clip or towers):
        clip, towers = BEST_CLIP, BEST_TOWERS
    reader = load_clip(clip, precision) if clip else None
    others = tuple(load_backbone(source, precision) for source in towers)
    return Encoder(reader, Preprocessing((reader or others[0]).framing), others, cache).framed("whole")
