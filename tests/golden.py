"""Numbers that the ImagineFSL authors' PyTorch code gave in float32 on a CPU, and the small model behind them."""

import functools
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones import tensor_names as tables
from imaginefsl_jax.backbones.image_tower import ImageTower, ImageTowerConfig
from imaginefsl_jax.disk.name_table import to_ours

FIXTURES = Path(__file__).parent / "fixtures"
TOWER = ImageTowerConfig(size=48, patch=8, width=128, depth=2, heads=2, hidden=512, output=32)


@functools.cache
def tensors(name):
    return safetensors.numpy.load_file(FIXTURES / f"{name}.safetensors")


def tower():
    values = to_ours(tables.OPEN_CLIP_VISUAL, weights.under("init.backbone.", tensors("homdino_tiny")), ["mask_token"])
    return weights.with_role(
        weights.fill(nnx.eval_shape(lambda: ImageTower(TOWER, nnx.Rngs(0))), values), weights.Frozen
    )


def error(ours, theirs):
    """The norm of the difference over the norm of the reference, for arrays or for dicts of them."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = (np.concatenate([np.ravel(side[name]) for name in theirs]) for side in (ours, theirs))
    assert np.shape(ours) == np.shape(theirs)
    return np.linalg.norm(np.float64(ours) - theirs) / np.linalg.norm(theirs)
