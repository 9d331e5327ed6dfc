"""The `instant` classifier: its features, its logits, and the way from a task to the solver and back."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.evaluation.encoder import Encoder
from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.evaluation.inference import collect_outputs
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.near_copies import Looks, copy_groups
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import standardise, unit
from imaginefsl_jax.methods.classifier import ClosedForm, Features, Fitted
from imaginefsl_jax.methods.instant import scaling, solver
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.models.pooling import moments
from imaginefsl_jax.weights import Buffer

_DEPTHS = (2 / 6, 3 / 6, 4 / 6, 5 / 6, 1.0)  # blocks 4, 6, 8, 10 and 12 of twelve
_MOMENTS = 4
_NEVER = -1e4  # a logit
# The solver holds a square matrix with a row for each labelled picture, and then one for the unlabelled ones too.
MOST_IMAGES, MOST_WITH_UNLABELLED = 25_000, 36_000
_logger = logging.getLogger(__name__)


class Instant(ClosedForm):
    """Linear in each tower's embedding and in the moments of five of its blocks, plus the names' zero-shot logits."""

    kind = "instant"
    features_name = "moments"

    def __init__(self, backbones: Sequence[Backbone], classes: int) -> None:
        """If a backbone reads the names, it is the first."""
        super().__init__(backbones[0], classes, nnx.Rngs(0))
        self.more_towers = nnx.List([backbone.image for backbone in backbones[1:]])
        sizes = []
        for config in (backbone.config for backbone in backbones):
            sizes += [(config.width, _MOMENTS, False)] * len(blocks_of(config.depth)) + [(config.output, 1, True)]
        self.levels = scaling.lay_out(sizes)
        size = self.levels[-1].columns.stop
        self.centre, self.spread, self.kernel, self.bias = (
            _zeros(size),
            _zeros(size),
            _zeros(size, classes),
            _zeros(classes),
        )
        self.text = _zeros(classes, backbones[0].config.output)  # times the tower's scale
        self.named, self.pictured = _zeros(classes), _zeros(classes)  # 1 or 0
        self.name_weight, self.names_alone = _zeros(), _zeros()

    @classmethod
    def outline(cls, encoder: Encoder, classes: int, **settings: Any) -> Self:
        return cls(encoder.backbones, classes)

    @classmethod
    def check(cls, shots: ImageSet) -> None:
        if len(shots) > MOST_IMAGES:
            raise UserError(
                f"instant takes at most {MOST_IMAGES:,} pictures, and there are {len(shots):,}. "
                f"Set data.shots={max(1, MOST_IMAGES // len(shots.classes))} or fewer, or use finetune."
            )

    @classmethod
    def fit(cls, task: Task, config: ConfigDict) -> Fitted:
        model = cls.outline(task.encoder, task.classes)
        generated = task.synthetic and _at_most(task.synthetic, MOST_IMAGES, config.seed)
        shots = task.shots or generated
        assert shots is not None
        pictured, named = shots.counts() > 0, np.array(task.named) & (task.encoder.clip is not None)
        _check_classes(shots.classes, pictured, named)
        text = task.clip.scale * task.text if named.any() else model.text[...]
        positions = np.cumsum(pictured) - 1

        def encoded(images: ImageSet, description: str, **options: Any) -> tuple[solver.Encoded, Looks]:
            options |= model.frozen_pass(task.encoder)
            features = collect_outputs(lambda features: features, images, description=description, **options)
            summaries = features["tokens"][:, 0]
            zero_shot = summaries @ text.T / np.maximum(np.linalg.norm(summaries, axis=1, keepdims=True), 1e-12)
            names = _names_logits(zero_shot, named, pictured)
            looks = Looks(np.asarray(model.embedding(features)), features["thumbnail"])
            return solver.Encoded(features["levels"], names[:, pictured], positions[images.labels]), looks

        main, looks = encoded(shots, "shots")
        groups, more = copy_groups(looks), {}
        if task.shots and generated and (generated := generated.select(pictured[generated.labels])):
            more["generated"] = encoded(generated, "generated")[0]
        if task.unlabelled:
            dump = task.unlabelled.spread(MOST_WITH_UNLABELLED - len(shots))
            if len(dump) < len(task.unlabelled):
                _logger.info("instant has room for %d of the unlabelled pictures, and takes them evenly.", len(dump))
            more["dump"] = encoded(dump, "unlabelled", on_error=lambda index, message: _logger.warning(message))[0]
        solution = solver.solve(main, groups, model.levels, holds_out=bool(task.shots), **more)

        arrays = {name: getattr(solution, name) for name in ("centre", "spread", "name_weight", "names_alone")}
        arrays |= {name: _on_all_classes(getattr(solution, name), pictured, 0) for name in ("kernel", "bias")}
        arrays |= {"text": text, "named": named, "pictured": pictured}
        model = weights.replace(model, {name: np.asarray(array, np.float32) for name, array in arrays.items()})
        measurements = solution.measurements | {"expert_weights": _expert_weights(task.encoder, solution, named.any())}
        if not task.shots:
            return Fitted(model, measurements)
        logits = _on_all_classes(solution.held_out, pictured, _NEVER)
        logits[np.isnan(solution.held_out[:, 0])] = np.nan
        by_names = np.flatnonzero(pictured)[main.names.argmax(1)] if named.all() else None
        held_out = HeldOut(shots, logits, groups, by_names, describes_model=not measurements.get("unlabelled_weight"))
        return Fitted(model, measurements, looks, held_out)

    def encode(self, pixels: jax.Array) -> Features:
        return self.features_of(self.tokens_of(pixels))

    def tokens_of(self, pixels: jax.Array) -> list[tuple[jax.Array, list[jax.Array]]]:
        """For each tower, its embedding and its standardised tokens after each of the blocks that are read."""
        outputs = [
            tower.with_blocks(pixels, blocks_of(tower.config.depth), standardise)
            for tower in (self.tower, *self.more_towers)
        ]
        return [(tokens[:, 0], inner) for tokens, inner in outputs]

    def features_of(self, tokens: list[tuple[jax.Array, list[jax.Array]]]) -> Features:
        parts = []
        for embedding, inner in tokens:
            parts += [*(part for block in inner for part in moments(block)), unit(embedding)]
        return {"tokens": tokens[0][0][:, None], "levels": jnp.concatenate(parts, axis=-1)}

    def embedding(self, features: Features) -> jax.Array:
        parts = [features["levels"][:, level.columns] for level in self.levels if level.is_embedding]
        return jnp.concatenate(parts, axis=-1) / len(parts) ** 0.5

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        standardised = (features["levels"] - self.centre[...]) / self.spread[...]
        parts = [
            unit(part) / level.parts**0.5
            for level in self.levels
            for part in jnp.split(standardised[:, level.columns], level.parts, axis=-1)
        ]
        logits = jnp.matmul(jnp.concatenate(parts, axis=-1), self.kernel[...], precision="highest") + self.bias[...]
        zero_shot = jnp.matmul(unit(features["tokens"][:, 0]), self.text[...].T, precision="highest")
        pictured = self.pictured[...] > 0
        logits += self.name_weight[...] * _names_logits(zero_shot, self.named[...] > 0, pictured)
        # The names alone decide between the classes that have no picture and all the rest.
        alone = self.names_alone[...] * zero_shot
        offset = jax.nn.logsumexp(logits, -1, where=pictured) - jax.nn.logsumexp(alone, -1, where=pictured)
        return [jnp.where(pictured, logits, alone + offset[:, None])]


def blocks_of(depth: int) -> list[int]:
    return sorted({max(1, round(share * depth)) for share in _DEPTHS})


def _names_logits(zero_shot: Any, named: Any, pictured: Any) -> Any:
    """A class without a name is as good as the best that has one. For NumPy or JAX arrays."""
    best = (zero_shot + _NEVER * ~(named & pictured)).max(-1, keepdims=True) * named.any()
    return zero_shot * named + best * ~named


def _check_classes(classes: Sequence[str], pictured: np.ndarray, named: np.ndarray) -> None:
    if not pictured.all() and not named.all():
        lacking, nameless = (abridged(np.array(classes)[~has].tolist()) for has in (pictured, named))
        raise UserError(
            f"These classes have no training picture: {lacking}. Only names can tell them from the others, and these "
            f"have no name that clip can read: {nameless}. Add pictures, or set data.names and clip."
        )


def _at_most(generated: ImageSet, count: int, seed: int) -> ImageSet:
    if len(generated) <= count:
        return generated
    room = max(1, count // len(generated.classes))
    _logger.info("instant has room for %d generated pictures of each class, and leaves out the rest.", room)
    return generated.shots(room, seed)


def _expert_weights(encoder: Encoder, solution: solver.Solution, has_names: bool) -> dict[str, float]:
    titles = [
        f"{backbone.files.source}, {level}"
        for backbone in encoder.backbones
        for level in (*(f"block {block}" for block in blocks_of(backbone.config.depth)), "embedding")
    ]
    found = dict(zip(titles, solution.level_weights.tolist(), strict=True))
    return {title: round(weight, 3) for title, weight in (found | {"names": has_names * solution.name_weight}).items()}


def _on_all_classes(values: np.ndarray, pictured: np.ndarray, filler: float) -> np.ndarray:
    """With a column for each class that has no picture too."""
    whole = np.full((*values.shape[:-1], len(pictured)), filler, np.float32)
    whole[..., pictured] = values
    return whole


def _zeros(*shape: int) -> Buffer:
    return Buffer(np.zeros(shape, np.float32))
