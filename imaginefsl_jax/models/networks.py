"""Builds OFDB's networks: new, from saved weights, or from pre-trained weights for other classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.disk.model_store import StoredModel
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.architecture import PIXEL_MEAN, PIXEL_STD, Architecture
from imaginefsl_jax.models.gmlp import Gmlp
from imaginefsl_jax.models.resnet import ResNet
from imaginefsl_jax.models.vit import Deit, resize_positions

KIND = "supervised"
Network = Deit | Gmlp | ResNet
_FAMILIES: dict[str, type[Network]] = {"vit": Deit, "gmlp": Gmlp, "resnet": ResNet}
# DeiT tests on the central 87.5% of a picture, and on all of it at 384 pixels.
_TEST_CROP, _WHOLE_FROM = 0.875, 384
# A ResNet needs about as much memory as a ViT with patches of this size.
_RESNET_TOKEN = 16


def new_network(architecture: Architecture, classes: int, drop_path: float = 0.0, seed: int = 0) -> Network:
    return _FAMILIES[architecture.family](architecture, classes, drop_path, rngs=nnx.Rngs(seed))


def loading(architecture: Architecture) -> dict[str, Any]:
    """What `evaluation.inference` needs: the shorter side goes to `resize`, and the central `size` is kept."""
    size = architecture.image_size
    resize = size if size >= _WHOLE_FROM else int(size / _TEST_CROP)
    return {"size": size, "resize": resize, "tokens": max(1, size // (architecture.patch or _RESNET_TOKEN)) ** 2}


def describe(architecture: Architecture, classes: Sequence[str]) -> dict[str, Any]:
    """The `spec` of a stored network."""
    crop = {key: loading(architecture)[key] for key in ("size", "resize")}
    return {
        "classes": list(classes),
        "architecture": dataclasses.asdict(architecture) | {"depths": list(architecture.depths)},
        "preprocessing": crop | {"mean": list(PIXEL_MEAN), "std": list(PIXEL_STD)},
    }


def stored_architecture(stored: StoredModel) -> Architecture:
    fields = stored.spec["architecture"]
    return Architecture(**fields | {"depths": tuple(fields["depths"])})


def store(network: Network, classes: Sequence[str]) -> StoredModel:
    return StoredModel(KIND, describe(network.architecture, classes), jax.device_get(weights.arrays(network)))


def restore(stored: StoredModel) -> Network:
    """The saved network, which maps pixels to a logit for each of `stored.spec["classes"]`."""
    outline = nnx.eval_shape(lambda: new_network(stored_architecture(stored), len(stored.spec["classes"])))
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
