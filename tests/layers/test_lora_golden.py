"""Our LoRA tower against the authors', which they save merged and with its factors."""

import golden
import pytest
from flax import nnx
from golden import error

from imaginefsl_jax import weights
from imaginefsl_jax.convert import official
from imaginefsl_jax.disk.name_table import to_ours
from imaginefsl_jax.layers.lora import LoraConfig, merged_arrays, with_lora

LORA = golden.tensors("lora_tiny")
SAVED = to_ours(official.LORA_TOWER, weights.under("visual_model.", LORA), official.CLASSIFIER_EXEMPT)
FACTORS = {name: array for name, array in SAVED.items() if ".lora." in name}
MERGED = {name: array for name, array in SAVED.items() if name not in FACTORS}


def tokens_error(tower):
    tokens = nnx.jit(lambda tower, images: tower(images))(tower, golden.tensors("homdino_tiny")["step0.images"])
    return error(tokens, LORA["tower_tokens"])


@pytest.fixture(scope="module")
def rebuilt():
    tower = with_lora(golden.tower(), LoraConfig(rank=4, alpha=8, dropout=0.1), nnx.Rngs(0))
    return weights.fill(tower, FACTORS, nnx.Param)


def test_the_merged_tower_matches_and_the_base_does_not():
    assert tokens_error(weights.fill(golden.tower(), MERGED)) < 1e-4
    assert tokens_error(golden.tower()) > 1e-2


def test_base_plus_factors_matches(rebuilt):
    assert tokens_error(rebuilt) < 1e-4


def test_our_merging_gives_their_kernels(rebuilt):
    assert error(merged_arrays(rebuilt), MERGED) < 1e-6
