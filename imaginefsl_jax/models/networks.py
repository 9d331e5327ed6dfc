"""Builds OFDB's networks: new, from saved weights, or from pre-trained weights for other classes."""

import dataclasses
from collections.abc import Sequence

import jax
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ValueRange
from imaginefsl_jax.inputs.framing import Framing, Preprocessing
from imaginefsl_jax.models.architecture import Architecture
from imaginefsl_jax.models.gmlp import Gmlp
from imaginefsl_jax.models.model_store import About, StoredModel
from imaginefsl_jax.models.resnet import ResNet
from imaginefsl_jax.models.vit import Deit, resize_positions
from imaginefsl_jax.weights import Arrays

KIND = "network"
Network = Deit | Gmlp | ResNet
_FAMILIES: dict[str, type[Network]] = {"vit": Deit, "gmlp": Gmlp, "resnet": ResNet}
# DeiT tests on the central 87.5% of a picture, and on all of it at 384 pixels.
_TEST_CROP, _WHOLE_FROM = 0.875, 384
# A ResNet needs about as much memory as a ViT with patches of this size.
_RESNET_TOKEN = 16


def new_network(architecture: Architecture, classes: int, drop_path: float = 0.0, seed: int = 0) -> Network:
    return _FAMILIES[architecture.family](architecture, classes, drop_path, rngs=nnx.Rngs(seed))


def framing_of(architecture: Architecture) -> Framing:
    size = architecture.image_size
    return Framing(size, shorter_side=size if size >= _WHOLE_FROM else int(size / _TEST_CROP))


def count_tokens(architecture: Architecture) -> int:
    """A measure of the memory that one picture takes."""
    return max(1, architecture.image_size // (architecture.patch or _RESNET_TOKEN)) ** 2


def stored_network(
    architecture: Architecture, classes: Sequence[str], arrays: Arrays, value_range: ValueRange | None = None
) -> StoredModel:
    preprocessing = Preprocessing(framing_of(architecture), value_range)
    about = About(preprocessing=preprocessing, classes=tuple(classes), names=tuple(classes))
    return StoredModel(KIND, about, {"architecture": architecture}, arrays)


def stored_architecture(stored: StoredModel) -> Architecture:
    return stored.setting("architecture", Architecture)


def store(network: Network, classes: Sequence[str], value_range: ValueRange | None = None) -> StoredModel:
    return stored_network(network.architecture, classes, jax.device_get(weights.arrays(network)), value_range)


def restore(stored: StoredModel) -> Network:
    """The saved network, which maps pixels to a logit for each of its classes."""
    outline = nnx.eval_shape(lambda: new_network(stored_architecture(stored), len(stored.about.classes)))
    return weights.fill(outline, stored.arrays)


def check_transfer(source: Architecture, target: Architecture) -> None:
    """Refuses a target that the source's weights do not fit."""
    if dataclasses.replace(source, image_size=target.image_size) != target:
        raise UserError(
            f"The pre-trained network is {source}, but the settings ask for {target}. "
            "Leave the network's settings unset, apart from network.image_size."
        )
    if source.family == "gmlp" and source.image_size != target.image_size:
        raise UserError(
            f"A gMLP has weights for each pair of patches, so this one runs at {source.image_size} pixels only. "
            "Leave network.image_size unset."
        )


def start_from(network: Network, pretrained: StoredModel) -> Network:
    """`network` with the pre-trained weights in all but its head. A ViT's positions are resized to its image size."""
    body = {name: array for name, array in pretrained.arrays.items() if not name.startswith("head.")}
    if "positions" in body:
        body["positions"] = resize_positions(body["positions"], network.architecture.grid)
    return weights.replace(network, body)
