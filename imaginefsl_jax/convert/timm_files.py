"""timm's names for the ViT, gMLP and ResNet. The OFDB authors' checkpoints use them."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from etils import epath

from imaginefsl_jax.backbones.tensor_names import TIMM_BLOCK
from imaginefsl_jax.disk import name_table
from imaginefsl_jax.disk.name_table import ONE_ROW, PATCH_CONVOLUTION, Rearrangement, Rule, linear, nest, norm
from imaginefsl_jax.disk.torch_files import read_torch, write_torch
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import FORMAT_1_RANGE, ValueRange
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.architecture import HEAD_WIDTH, PIXEL_MEAN, PIXEL_STD, Architecture
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.weights import Arrays

_CONVOLUTION = Rearrangement(lambda x: x.transpose(2, 3, 1, 0), lambda x: x.transpose(3, 2, 0, 1))
# PyTorch counts batches for a mode of batch norm that timm does not use.
_COUNTER = "num_batches_tracked"


def _patches(theirs: str) -> list[Rule]:
    return [Rule("patches.kernel", f"{theirs}.weight", PATCH_CONVOLUTION), Rule("patches.bias", f"{theirs}.bias")]


def _conv_norm(ours: str, convolution: str, batch_norm: str) -> list[Rule]:
    return [
        Rule(f"{ours}.kernel", f"{convolution}.weight", _CONVOLUTION),
        *norm(ours, batch_norm),
        Rule(f"{ours}.mean", f"{batch_norm}.running_mean"),
        Rule(f"{ours}.variance", f"{batch_norm}.running_var"),
    ]


_GMLP_BLOCK = [
    *norm("mixer_norm", "norm"),
    *linear("mixer.up", "mlp_channels.fc1"),
    *norm("mixer.gate_norm", "mlp_channels.gate.norm"),
    *linear("mixer.gate", "mlp_channels.gate.proj"),
    *linear("mixer.down", "mlp_channels.fc2"),
]
_BOTTLENECK = [
    *_conv_norm("narrow", "conv1", "bn1"),
    *_conv_norm("spatial", "conv2", "bn2"),
    *_conv_norm("widen", "conv3", "bn3"),
    *_conv_norm("shortcut", "downsample.0", "downsample.1"),
]
_STAGES = 4
# Shapes do not show a ViT's heads. They are 64 wide in ViT-Ti, S, B and L.
_STANDARD_WIDTHS = (192, 384, 768, 1024)
RULES = {
    "vit": [
        *_patches("patch_embed.proj"),
        Rule("class_token", "cls_token", ONE_ROW),
        Rule("positions", "pos_embed", ONE_ROW),
        *nest("stack.blocks.#.", "blocks.#.", TIMM_BLOCK),
        *norm("norm", "norm"),
        *linear("head", "head"),
    ],
    "gmlp": [
        *_patches("stem.proj"),
        *nest("stack.blocks.#.", "blocks.#.", _GMLP_BLOCK),
        *norm("norm", "norm"),
        *linear("head", "head"),
    ],
    "resnet": [
        *_conv_norm("stem", "conv1", "bn1"),
        *(rule for n in range(_STAGES) for rule in nest(f"stages.{n}.#.", f"layer{n + 1}.#.", _BOTTLENECK)),
        *linear("head", "fc"),
    ],
}


def to_state_dict(stored: StoredModel) -> Arrays:
    state = name_table.to_theirs(RULES[networks.stored_architecture(stored).family], stored.arrays)
    norms = [name.removesuffix("running_var") for name in state if name.endswith("running_var")]
    return state | {name + _COUNTER: np.zeros((), np.int64) for name in norms}


def write_timm(path: epath.PathLike, stored: StoredModel) -> None:
    """Writes a file laid out as the authors' are, with a description beside the weights."""
    description = _describe(networks.stored_architecture(stored), stored.about.classes)
    assert stored.about.preprocessing is not None
    if (value_range := stored.about.preprocessing.value_range) != FORMAT_1_RANGE:
        description["preprocessing"]["value_range"] = value_range and dataclasses.asdict(value_range)
    write_torch(path, {"model": to_state_dict(stored), "imaginefsl": description})


def read_timm(path: epath.PathLike) -> StoredModel:
    """Reads a state dict, alone or under "model" or "state_dict". Classes without names are numbered."""
    contents = read_torch(path)
    state = next((contents[key] for key in ("model", "state_dict") if isinstance(contents.get(key), dict)), contents)
    # DistributedDataParallel puts a prefix before every name.
    state = {str(name).removeprefix("module."): tensor for name, tensor in state.items()}
    try:
        spec = contents.get("imaginefsl") or _describe(*_from_shapes(state))
        arrays = name_table.to_ours(RULES[spec["architecture"]["family"]], state, exempt=[rf".*\.{_COUNTER}"])
        # The description is that of format 1, whose workdirs therefore still know the file.
        stored = StoredModel.from_description({"format_version": 1, "kind": "supervised", **spec}, arrays)
        if "value_range" in spec["preprocessing"]:
            value_range = msgspec.convert(spec["preprocessing"]["value_range"], ValueRange | None)
            stored = networks.stored_network(networks.stored_architecture(stored), spec["classes"], arrays, value_range)
        networks.restore(stored)  # Checks every name and shape.
    except (ValueError, KeyError, TypeError, AttributeError, msgspec.ValidationError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} is not a ViT, gMLP or bottleneck ResNet with timm's names: {cause}. "
            "Give an OFDB checkpoint, or the workdir of ofdb_pretrain."
        ) from error
    return stored


def _describe(architecture: Architecture, classes: Sequence[str]) -> dict[str, Any]:
    framing = networks.framing_of(architecture)
    crop = {"size": framing.size, "resize": framing.shorter_side}
    return {
        "classes": list(classes),
        "architecture": dataclasses.asdict(architecture) | {"depths": list(architecture.depths)},
        "preprocessing": crop | {"mean": list(PIXEL_MEAN), "std": list(PIXEL_STD)},
    }


def _from_shapes(state: Mapping[str, np.ndarray]) -> tuple[Architecture, list[str]]:
    architecture = _architecture(state)
    head = state["fc.bias" if architecture.family == "resnet" else "head.bias"]
    return architecture, [str(number) for number in range(len(head))]


def _architecture(state: Mapping[str, np.ndarray]) -> Architecture:
    def depth(prefix: str) -> int:
        return len({found[1] for name in state if (found := re.match(rf"{prefix}\.(\d+)\.", name))})

    if "conv1.weight" in state:
        depths = tuple(depth(f"layer{n + 1}") for n in range(_STAGES))
        return Architecture("resnet", len(state["layer1.0.conv1.weight"]), depths)
    if "stem.proj.weight" in state:
        width, _, patch, _ = state["stem.proj.weight"].shape
        grid = math.isqrt(len(state["blocks.0.mlp_channels.gate.proj.bias"]))
        return Architecture("gmlp", width, (depth("blocks"),), patch, image_size=grid * patch)
    width, _, patch, _ = state["patch_embed.proj.weight"].shape
    grid = math.isqrt(state["pos_embed"].shape[1] - 1)
    if width not in _STANDARD_WIDTHS:
        raise ValueError(f"the file does not say how many heads a ViT of width {width} has")
    return Architecture("vit", width, (depth("blocks"),), patch, width // HEAD_WIDTH, grid * patch)
