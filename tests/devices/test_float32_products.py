"""What is promised in float32 is lowered in it. An accelerator rounds any product that is not marked HIGHEST."""

import re

import jax
import numpy as np
import pytest
import tiny
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.layers.lora import LoraConfig
from imaginefsl_jax.methods.registry import SAVED_KINDS
from imaginefsl_jax.models.adapter import POOLINGS, AdapterConfig
from imaginefsl_jax.models.architecture import ARCHITECTURES
from imaginefsl_jax.models.networks import new_network

# No other axis has these lengths, so they mark the products of a head.
CLASSES, UNSEEN, CACHED = 11, 13, 19
PIXELS = np.zeros((2, 32, 32, 3), np.uint8)
ADAPTER, LORA = {"adapter": AdapterConfig.for_width(16, 1)}, {"lora": LoraConfig(2, 1.0, 0.0)}
SETTINGS = {
    "finetune": ADAPTER,
    "finetune_text": ADAPTER,
    "finetune_lora": ADAPTER | LORA,
    "disef": LORA,
    "tip_adapter": {"cached": CACHED},
    "proker": {"cached": CACHED},
    "coop": {"context": 2},
    "clip_adapter": {"ratio": 0.2},
    "instant_format_1": {"blocks": [1]},
}
_PRODUCT = re.compile(r"stablehlo\.(?:dot_general|convolution)\b.*")


def products(create, outputs):
    """The products in the outputs and their gradients, as they are lowered for a TPU in bfloat16."""
    model = nnx.eval_shape(lambda: with_precision(create(), Precision("bfloat16", "tpu")))

    def total(trained, rest):
        found = outputs(weights.assemble(nnx.graphdef(model), trained | rest))
        return sum(array.sum() for array in jax.tree.leaves(found))

    arrays = weights.arrays(model, nnx.Param), weights.arrays(model, nnx.Not(nnx.Param))
    lowered = jax.jit(jax.value_and_grad(total)).trace(*arrays).lower(lowering_platforms=("tpu",))
    return _PRODUCT.findall(lowered.as_text())


def is_exact(product):
    return product.count("HIGHEST") == 2 and "bf16" not in product


def assert_exact_head_and_no_default_precision(found):
    head = [product for product in found if re.search(rf"[<x]({CLASSES}|{UNSEEN}|{CACHED})x", product)]
    assert head and [product for product in head if not is_exact(product)] == []
    assert {"bf16" if "bf16" in product else is_exact(product) for product in found} == {"bf16", True}


@pytest.fixture(scope="module")
def encoders(tiny_clip, tmp_path_factory):
    siglip, dinov2 = (write(tmp_path_factory.mktemp("tower")) for write in (tiny.write_siglip, tiny.write_dinov2))
    return open_encoder(tiny_clip), open_encoder(siglip, [dinov2])


@pytest.mark.parametrize("kind", SAVED_KINDS)
def test_few_shot_heads(kind, encoders):
    encoder = encoders[kind == "instant"]
    assert encoder.clip.scale and encoder.clip.text  # Read now, and not while tracing.

    def outputs(model):
        features = model.encode(PIXELS)
        text = np.zeros((UNSEEN, model.embedding(features).shape[1]), np.float32)
        return model.logits(model.branches(features)), model.unseen_cosines(features, text)

    found = products(lambda: SAVED_KINDS[kind].outline(encoder, CLASSES, **SETTINGS.get(kind, {})), outputs)
    assert_exact_head_and_no_default_precision(found)


@pytest.mark.parametrize("name", ["vit_tiny", "gmlp_tiny", "resnet50"])
def test_the_heads_of_networks(name):
    architecture = ARCHITECTURES[name].resized(depth=1, image_size=32)
    found = products(lambda: new_network(architecture, CLASSES), lambda network: network(PIXELS))
    assert_exact_head_and_no_default_precision(found)


@pytest.mark.parametrize("name", ["g2denet", "mp"])
def test_second_order_poolings(name):
    found = products(lambda: POOLINGS[name](8, nnx.Rngs(0)), lambda pool: pool(np.zeros((2, 5, 8), np.float32)))
    assert found and [product for product in found if not is_exact(product)] == []
