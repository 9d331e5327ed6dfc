"""A finished model, ready for new pictures, and its way to and from a stored one."""

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.loading import load_recorded
from imaginefsl_jax.config import UNKNOWN_SHARE
from imaginefsl_jax.devices.precision import choose_precision
from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.evaluation.encoder import Encoder
from imaginefsl_jax.evaluation.inference import compiled, stream_outputs
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.near_copies import Looks
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.classifier import Classifier, Features
from imaginefsl_jax.methods.familiarity import Familiarity
from imaginefsl_jax.methods.registry import SAVED_KINDS
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.model_store import ADAPTER_KIND, About, StoredModel, damaged, tower_folders

FAMILIARITY = "familiarity."  # the start of its arrays' names in a stored model
OnError = Callable[[int, str], None] | None


@dataclasses.dataclass(frozen=True)
class Opinions:
    """What a model says of some pictures, with a row for each."""

    indices: np.ndarray  # in the set that it was given
    labels: np.ndarray  # [pictures, 2]: the likeliest class and the second
    probabilities: np.ndarray  # [pictures, 2]: theirs
    familiarity: np.ndarray  # the higher, the more like the training pictures; infinite where the model cannot tell
    unknown: np.ndarray  # whether the picture seems to be none of the classes
    looks: Looks | None  # only if they were asked for


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A few-shot classifier with its encoder, or else one of OFDB's networks."""

    model: Any
    about: About
    encoder: Encoder | None = None
    familiarity: Familiarity | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.about.classes

    def stored(self) -> StoredModel:
        """A few-shot classifier, as it is saved."""
        stored = self.model.store(self.about)
        more = weights.prefixed(FAMILIARITY, weights.arrays(self.familiarity)) if self.familiarity else {}
        return dataclasses.replace(stored, arrays=stored.arrays | more)

    def outputs(self, images: ImageSet, on_error: OnError = None) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """For each batch, in any order, the pictures' indices and their "probabilities".

        A few-shot classifier adds "embedding" and "thumbnail", and "familiarity" if it has shots to compare with.
        """
        apply, options = self._pass
        for indices, outputs in stream_outputs(apply, images, on_error=on_error, **options):
            if not (finite := np.isfinite(outputs["probabilities"]).all(1)).all():
                raise UserError(
                    f"The model gives no numbers (NaN) for {images.ids[indices[finite.argmin()]]}. "
                    "Its weights may have overflowed: try precision=float32, or fit it again."
                )
            yield indices, outputs

    @functools.cached_property
    def _pass(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """Kept, since walking the model's modules takes as long as a picture does."""
        if self.encoder is None:
            tokens = networks.count_tokens(self.model.architecture)
            return compiled(_network_outputs, self.model), {"preprocessing": self.about.preprocessing, "tokens": tokens}
        parts = nnx.Dict(classifier=self.model, **({"familiarity": self.familiarity} if self.familiarity else {}))
        return compiled(_classifier_outputs, parts), self.model.frozen_pass(self.encoder)

    def column(self, images: ImageSet, name: str) -> np.ndarray:
        """One of the `outputs`, with a row for each picture in order."""
        found = [(indices, outputs[name]) for indices, outputs in self.outputs(images)]
        if not found:
            return np.zeros((0, len(self.classes) if name == "probabilities" else 0), np.float32)
        indices, rows = map(np.concatenate, zip(*found, strict=True))
        return rows[np.argsort(indices)]

    def opinions(
        self, images: ImageSet, *, unknown_share: float = UNKNOWN_SHARE, looks: bool = False, on_error: OnError = None
    ) -> Opinions:
        """In the pictures' order, without those that `on_error` was told of.

        About `unknown_share` of the classes' own pictures are taken for unknown.
        """
        if not 0 <= unknown_share < 1:
            raise UserError(f"unknown_share must be at least 0 and below 1, not {unknown_share}.")
        batches = [(np.zeros(0, int), np.zeros((0, 2), int), np.zeros((0, 2), np.float32), np.zeros(0, np.float32))]
        seen = []
        for indices, outputs in self.outputs(images, on_error):
            best = np.argsort(-outputs["probabilities"], axis=1, kind="stable")[:, :2]
            familiarity = outputs.get("familiarity", np.full(len(indices), np.inf, np.float32))
            batches.append((indices, best.copy(), np.take_along_axis(outputs["probabilities"], best, 1), familiarity))
            if looks:
                seen.append((outputs["embedding"], outputs["thumbnail"]))
        columns = [np.concatenate(column) for column in zip(*batches, strict=True)]
        order = np.argsort(columns[0])
        indices, labels, probabilities, familiarity = (column[order] for column in columns)
        threshold = self.familiarity.threshold(unknown_share) if self.familiarity else -np.inf
        kept = Looks(*map(np.concatenate, zip(*seen, strict=True))).select(order) if seen else None
        return Opinions(indices, labels, probabilities, familiarity, familiarity < threshold, kept)


def _network_outputs(network: Any, pixels: jax.Array) -> dict[str, jax.Array]:
    return {"probabilities": jax.nn.softmax(network(pixels))}


def _classifier_outputs(parts: Any, features: Features) -> dict[str, jax.Array]:
    classifier: Classifier = parts.classifier
    logits, embedding = classifier.logits(classifier.branches(features)), classifier.embedding(features)
    outputs = {"probabilities": jax.nn.softmax(logits), "embedding": embedding, "thumbnail": features["thumbnail"]}
    return outputs | ({"familiarity": parts.familiarity(embedding, logits)} if "familiarity" in parts else {})


def restore(
    stored: StoredModel, clip: str = "", precision: str = "auto", *, towers: Sequence[str] = (), cache: bool = True
) -> Predictor:
    """`clip` and `towers` say where the weights are, if they are no longer where the model was made."""
    about = stored.about
    if stored.kind == ADAPTER_KIND:
        raise UserError("This is a pretrained adapter, not a classifier. Give it to finetune as `pretrained` first.")
    check_choice("kind of model", stored.kind, [networks.KIND, *SAVED_KINDS])
    if len(about.classes) < 2 or about.preprocessing is None:
        raise damaged("The model", "it has fewer than two classes")
    if towers and len(towers) != len(about.towers):
        raise UserError(f"The model has {len(about.towers)} of `towers`, and {len(towers)} were given.")
    try:
        if stored.kind == networks.KIND:
            return Predictor(with_precision(networks.restore(stored), choose_precision(precision)), about)
        own = list(stored.own_towers) or [""] * len(tower_folders(about))
        places = zip(about.towers, towers or own[bool(about.clip) :], strict=True)
        encoder = Encoder(
            load_recorded(about.clip, clip or own[0], precision) if about.clip else None,
            about.preprocessing,
            tuple(load_recorded(identity, source, precision) for identity, source in places),
            cache,
        )
        return _restore_classifier(stored, encoder)
    except (ValueError, TypeError, IndexError) as error:
        raise damaged("The model", error) from error


def _restore_classifier(stored: StoredModel, encoder: Encoder) -> Predictor:
    kind = SAVED_KINDS[stored.kind]
    declared = typing.get_type_hints(kind.__init__)
    settings = {name: stored.setting(name, declared.get(name, Any)) for name in stored.settings}
    model = kind.outline(encoder, len(stored.about.classes), **settings)
    own = {name: array for name, array in stored.arrays.items() if not name.startswith(FAMILIARITY)}
    model = with_precision(weights.fill(model, own, weights.LEARNED), encoder.precision)
    familiar = weights.under(FAMILIARITY, stored.arrays)
    return Predictor(model, stored.about, encoder, Familiarity(**familiar) if familiar else None)
