"""A pretrained model as frozen Flax towers, whatever its family. The text tower is read when it is first used."""

import copy
import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes  # noqa: F401  (lets NumPy, and so safetensors, read bfloat16)
import numpy as np
import safetensors
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones import hub, tokenizer
from imaginefsl_jax.backbones.blueprint import Blueprint, TowerPlan
from imaginefsl_jax.backbones.identity import Identity, Reading, weights_fingerprint
from imaginefsl_jax.backbones.image_tower import ImageTower, ImageTowerConfig
from imaginefsl_jax.backbones.text_tower import TextTower, TextTowerConfig
from imaginefsl_jax.config import DEFAULT_CLIP
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.disk.name_table import names_of, to_ours
from imaginefsl_jax.disk.torch_files import SUFFIXES, read_torch
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.file_hashes import hash_files
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.weights import Arrays, Frozen, M

_READ_ERRORS = (ValueError, KeyError, IndexError, safetensors.SafetensorError)


class Backbone:
    """All that a method may know of a pretrained model.

    Attributes:
        image: From pixels to tokens.
        config: The image tower's sizes.
        framing: How its makers fit a picture to it.
        has_text: Whether `text` and `tokenizer` exist.
        has_scale: Whether `scale` does. It stays when a standalone model leaves the text tower out.
    """

    def __init__(self, files: hub.Checkpoint, blueprint: Blueprint, precision: Precision) -> None:
        self.files, self.precision, self._blueprint = files, precision, blueprint
        self.framing, self.has_text = blueprint.framing, blueprint.text is not None
        self.has_scale = self.has_text or blueprint.scale is not None
        values = self.image_arrays()
        self._weights = weights_fingerprint(values)
        if blueprint.only_for and self._weights not in blueprint.only_for:
            raise UserError(
                f"{files.weights} does not say which GELU it was trained with. "
                "Put the model's open_clip_config.json or config.json beside it."
            )
        self.image = self._build(self._image_tower, values)

    @property
    def config(self) -> ImageTowerConfig:
        return self.image.config

    @functools.cached_property
    def text(self) -> TextTower:
        return self._build(self._text_tower, self._read(self._text_plan()))

    @functools.cached_property
    def tokenizer(self) -> tokenizer.Tokenizer:
        folder, config, blueprint = self.files.weights.parent, self.text.config, self._blueprint
        if not any((folder / name).exists() for name in tokenizer.FILES):
            if config.vocabulary != TextTowerConfig.vocabulary:
                raise UserError(f"{folder} has no tokenizer. Put the model's tokenizer.json beside its weights.")
            folder = hub.tokenizer_folder(DEFAULT_CLIP)
        loaded = tokenizer.Tokenizer(folder, config.context, blueprint.clean, blueprint.pads_with_end_token)
        if config.causal and not loaded.ends_with_highest_id():
            raise UserError(
                f"The tokenizer in {folder} does not end a text with its highest id, where this kind of text tower is "
                f"read. Use the model's own tokenizer, or another model, such as {DEFAULT_CLIP}."
            )
        return loaded

    @functools.cached_property
    def scale(self) -> float:
        """What turns cosines of pictures and texts into logits."""
        if not self.has_scale:
            raise without_text(self.files.source)
        return self._blueprint.scale or math.exp(self.tensors(re.compile("logit_scale"))["logit_scale"].item())

    @property
    def identity(self) -> Identity:
        reading = Reading(*(getattr(self.config, field.name) for field in dataclasses.fields(Reading)))
        return Identity(self.files.source, self.files.revision, self._weights, reading)

    def fingerprint(self) -> str:
        """A hash of all that changes a result: every weight, the settings and the tokenizer."""
        return hashlib.sha256(f"{self._files_digest} {self.config}".encode()).hexdigest()[:16]

    def format_1_fingerprint(self) -> str:
        return self._weights

    def as_made_for(self, identity: Identity, what: str) -> "Backbone":
        """This backbone, computing as it did for a saved model. Other weights are refused."""
        if identity.fingerprint != self._weights:
            raise UserError(
                f"{what} was made with another tower ({identity.id}) than the weights at {self.files.source}. "
                "Give the one that it was made with."
            )
        if identity.reading in (None, self.identity.reading):
            return self
        config = dataclasses.replace(self.config, **dataclasses.asdict(identity.reading))  # type: ignore[arg-type]
        other = copy.copy(self)
        other.image = self._build(lambda values: ImageTower(config, nnx.Rngs(0)), self.image_arrays())
        return other

    def image_arrays(self) -> Arrays:
        """The image tower's arrays under our names, at the precision of the file."""
        return self._read(self._blueprint.image)

    def tensors(self, wanted: re.Pattern[str]) -> Arrays:
        """The checkpoint's tensors with matching names. It may hold no tensor that the family does not know."""
        plans = [plan for plan in (self._blueprint.image, self._blueprint.text) if plan]
        known = re.compile("|".join([*(names_of(plan.rules).pattern for plan in plans), *self._blueprint.exempt]))
        found: Arrays = {}
        for path in self.files.weight_files():
            if path.suffix in SUFFIXES:
                whole = read_torch(path)
                names, read = list(whole), whole.__getitem__
            else:
                file = safetensors.safe_open(path, "np")
                names, read = file.keys(), file.get_tensor
            if strangers := [name for name in names if not known.fullmatch(name)]:
                raise ValueError(f"{len(strangers)} tensor(s) are not part of it, the first being {strangers[0]}")
            found |= {name: read(name) for name in names if wanted.fullmatch(name)}
        return found

    @functools.cached_property
    def _files_digest(self) -> str:
        paths = (*self.files.weight_files(), *self.files.small_files())
        return " ".join(digest.hex() for digest in hash_files([str(path) for path in paths]) if digest)

    def _text_plan(self) -> TowerPlan:
        if self._blueprint.text is None:
            raise without_text(self.files.source)
        return self._blueprint.text

    def _read(self, plan: TowerPlan) -> Arrays:
        try:
            values = plan.finish(to_ours(plan.rules, self.tensors(names_of(plan.rules))))
            if "stack.blocks.0.mlp.down.kernel" not in values:
                raise ValueError("a transformer is missing")
        except _READ_ERRORS as error:
            raise self._damaged(error) from error
        return values

    def _image_tower(self, values: Arrays) -> ImageTower:
        config = ImageTowerConfig(
            size=self.framing.size,
            patch=math.isqrt(len(values["embedding.kernel"]) // 3),
            class_token="cls_token" in values,
            registers=len(values.get("registers", ())),
            patch_bias="embedding.bias" in values,
            input_norm="input_norm.scale" in values,
            projection="projection.kernel" in values,
            **_sizes(values) | dict(self._blueprint.image.settings),
        )
        return ImageTower(config, nnx.Rngs(0))

    def _text_tower(self, values: Arrays) -> TextTower:
        config = TextTowerConfig(
            vocabulary=len(values["vocabulary"]),
            context=len(values["positions"]),
            projection_bias="projection.bias" in values,
            **_sizes(values) | dict(self._text_plan().settings),
        )
        if config.output != self.config.output:
            raise ValueError(f"its towers give {self.config.output} and {config.output} values")
        return TextTower(config, nnx.Rngs(0))

    def _build(self, create: Callable[[Arrays], M], values: Arrays) -> M:
        def place(value: np.ndarray, like: Any) -> jax.Array:
            # Transposing is quicker after narrowing.
            return sharding.replicate(np.ascontiguousarray(value.astype(like.dtype, copy=False)))

        try:
            outline = nnx.eval_shape(lambda: with_precision(weights.with_role(create(values), Frozen), self.precision))
            shapes = weights.arrays(outline)
            return weights.fill(outline, {name: place(v, shapes.get(name, v)) for name, v in values.items()})
        except _READ_ERRORS as error:
            raise self._damaged(error) from error

    def _damaged(self, cause: Exception) -> UserError:
        return UserError(
            f"{self.files.weights} is not the whole of the model that its config describes ({cause}). "
            "Download it again, or choose another model."
        )


def without_text(source: str) -> UserError:
    return UserError(f"{source} has no text tower, so it cannot be `clip`. Give it to instant as one of `towers`.")


def _sizes(values: Arrays) -> dict[str, Any]:
    hidden, width = values["stack.blocks.0.mlp.down.kernel"].shape
    depth = sum(name.startswith("stack.") and name.endswith("mlp.down.kernel") for name in values)
    output = values["projection.kernel"].shape[1] if "projection.kernel" in values else width
    return {"width": width, "depth": depth, "heads": width // 64, "hidden": hidden, "output": output}
