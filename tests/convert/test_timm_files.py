"""Each network against timm's with the same weights, through the name tables in both directions."""

import argparse
import dataclasses
import functools

import jax
import numpy as np
import pytest
import timm
import torch
from flax import nnx
from timm.layers import resample_abs_pos_embed
from timm.models.mlp_mixer import GatedMlp, MlpMixer, SpatialGatingBlock
from timm.models.resnet import Bottleneck, ResNet
from timm.models.vision_transformer import VisionTransformer

from imaginefsl_jax import weights
from imaginefsl_jax.convert import timm_files as convert
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.architecture import ARCHITECTURES
from imaginefsl_jax.models.vit import resize_positions

SMALL = {
    "vit": lambda: VisionTransformer(32, 8, num_classes=5, embed_dim=192, depth=2, num_heads=3),
    "gmlp": lambda: MlpMixer(5, 32, 3, 8, 2, 16, mlp_ratio=6, block_layer=SpatialGatingBlock, mlp_layer=GatedMlp),
    "resnet": lambda: ResNet(Bottleneck, (2, 1, 1, 1), 5, channels=(4, 8, 16, 32)),
}
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
KEYS = jax.random.split(jax.random.key(0), len(PIXELS))


@functools.cache
def reference(family):
    """timm's model, disturbed so that no tensor is still all zeros or ones."""
    torch.manual_seed(0)
    model = SMALL[family]()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.05 * torch.randn_like(tensor)
    return model


def relative_error(ours, theirs):
    return np.linalg.norm(np.asarray(ours) - np.asarray(theirs)) / np.linalg.norm(theirs)


def torch_logits(model):
    return model((torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5)


@pytest.mark.parametrize("family", SMALL)
def test_logits_gradients_and_statistics_equal_timms(family, tmp_path):
    model = reference(family)
    torch.save({"model": model.state_dict(), "args": argparse.Namespace(lr=1)}, tmp_path / "last.pth")
    stored = convert.read_timm(tmp_path / "last.pth")
    network = networks.restore(stored)

    def loss(params):
        training = weights.replace(network, params)
        return (training(PIXELS, KEYS) ** 2).mean(), weights.arrays(training, weights.BUFFERS)

    def everything(params):
        return weights.replace(network, params)(PIXELS), jax.grad(loss, has_aux=True)(params)

    logits, (gradients, buffers) = jax.jit(everything)(weights.arrays(network, nnx.Param))
    assert relative_error(logits, torch_logits(model.eval()).detach()) < 1e-5
    torch_logits(model.train()).square().mean().backward()
    expected = model.state_dict() | {name: parameter.grad for name, parameter in model.named_parameters()}
    ours = convert.to_state_dict(dataclasses.replace(stored, arrays=gradients | buffers))
    assert ours.keys() == expected.keys()
    for name, tensor in expected.items():
        if tensor.is_floating_point():
            assert relative_error(ours[name], tensor) < 1e-3, name


@pytest.mark.parametrize("family", SMALL)
def test_a_written_file_loads_strictly_into_timm_and_back(family, tmp_path):
    state = reference(family).state_dict()
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, tmp_path / "in.pth")
    stored = convert.read_timm(tmp_path / "in.pth")
    convert.write_timm(tmp_path / "out.pth", stored)
    model = SMALL[family]()
    model.load_state_dict(torch.load(tmp_path / "out.pth")["model"], strict=True)
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items() if tensor.ndim)
    assert convert.read_timm(tmp_path / "out.pth").fingerprint() == stored.fingerprint()


@pytest.mark.parametrize(
    "name, theirs",
    [
        ("vit_tiny", "vit_tiny_patch16_224"),
        ("vit_base", "vit_base_patch16_224"),
        ("gmlp_tiny", "gmlp_ti16_224"),
        ("resnet50", "resnet50"),
    ],
)
def test_the_named_sizes_are_timms(name, theirs):
    with torch.device("meta"):
        model = timm.create_model(theirs)
    assert convert._architecture(model.state_dict()) == ARCHITECTURES[name]


@pytest.mark.parametrize("family", SMALL)
def test_new_networks_start_as_timms_do(family):
    torch.manual_seed(0)
    expected = SMALL[family]().state_dict()
    network = networks.new_network(convert._architecture(expected), 5)
    for name, ours in convert.to_state_dict(networks.store(network, "abcde")).items():
        theirs = expected[name].numpy()
        if ours.size >= 128:
            assert ours.std() == pytest.approx(theirs.std(), rel=0.25, abs=2e-6), name
        if theirs.std() == 0:
            np.testing.assert_array_equal(ours, theirs, name)


@pytest.mark.parametrize("grid", [24, 14, 7])
def test_positions_are_resized_as_timm_resizes_them(grid):
    positions = np.random.default_rng(0).normal(size=(197, 4)).astype(np.float32)
    expected = resample_abs_pos_embed(torch.tensor(positions)[None], [grid, grid])[0]
    np.testing.assert_allclose(resize_positions(positions, grid), expected, atol=1e-5)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda state: state | {"dist_token": torch.zeros(1)}, "dist_token"),
        (lambda state: {name: tensor for name, tensor in state.items() if name != "norm.bias"}, "norm.bias"),
        (lambda state: state | {"norm.bias": torch.zeros(3)}, "shape"),
        (lambda state: state | {"patch_embed.proj.weight": torch.zeros(1280, 3, 8, 8)}, "how many heads"),
        (lambda state: {"teacher": {}}, "patch_embed"),
    ],
)
def test_other_files_are_refused_with_the_cause(change, cause, tmp_path):
    torch.save(change(dict(reference("vit").state_dict())), tmp_path / "other.pth")
    with pytest.raises(UserError, match=cause):
        convert.read_timm(tmp_path / "other.pth")


@pytest.mark.parametrize("family", SMALL)
def test_sixteen_bits_give_nearly_the_same_gradients(family, tmp_path):
    torch.save({"model": reference(family).state_dict()}, tmp_path / "last.pth")
    network = with_precision(networks.restore(convert.read_timm(tmp_path / "last.pth")), Precision("bfloat16"))
    gradient = jax.grad(lambda params: (weights.replace(network, params)(PIXELS) ** 2).mean())
    ours = jax.jit(gradient)(weights.arrays(network, nnx.Param))
    model = reference(family).eval()
    (theirs,) = torch.autograd.grad(torch_logits(model).square().mean(), model.get_classifier().weight)
    assert relative_error(ours["head.kernel"].T, theirs) < 0.05
    assert all(np.isfinite(array).all() for array in ours.values())
