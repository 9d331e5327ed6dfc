import numpy as np
import pytest
from flax import nnx
from golden import error
from sklearn.preprocessing import normalize

from imaginefsl_jax import weights
from imaginefsl_jax.config import load_config
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.evaluation.texts import embed_prompts
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.methods.baselines.clip_adapter import ClipAdapter
from imaginefsl_jax.methods.baselines.coop import Coop
from imaginefsl_jax.methods.baselines.disef import Disef
from imaginefsl_jax.methods.task import Task


@pytest.fixture(scope="module")
def task(tiny_clip, colours):
    shots = open_dataset(colours).train
    return Task(
        open_encoder(tiny_clip, precision="float32"), shots, [[f"a b {name}."] for name in shots.names], [True] * 4
    )


@pytest.mark.parametrize("at_once", [128, 3])
def test_coop_with_the_vectors_of_real_words_is_zero_shot_clip(at_once, task, monkeypatch):
    monkeypatch.setattr("imaginefsl_jax.methods.baselines.tuned._PROMPTS_AT_ONCE", at_once)
    words = task.clip.text.vocabulary[...][task.clip.tokenizer(["a b"])[0, 1:3]]
    coop = weights.replace(Coop.create(task, load_config("baselines/coop", {"context": 2})), {"context": words})
    theirs = embed_prompts(task.clip, task.prompts)
    assert error(nnx.jit(lambda model: model.class_embeddings(training=True))(coop), theirs) < 1e-5
    assert error(coop.finished().text[...], theirs) < 1e-5
    assert list(weights.arrays(coop, nnx.Param)) == ["context"]


def test_clip_adapter_blends_a_fifth_of_its_bottleneck_in(task):
    model = ClipAdapter.create(task, load_config("baselines/clip_adapter"))
    x = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)
    adapted = np.maximum(np.maximum(x @ model.down.kernel[...], 0) @ model.up.kernel[...], 0)
    assert model.down.kernel.shape == (16, 4)
    assert (
        error(model.branches({"tokens": x[:, None]})[0], 100 * normalize(0.2 * adapted + 0.8 * x) @ task.text.T) < 1e-5
    )


def test_disef_starts_as_clip_and_updates_queries_and_values_of_both_towers(task):
    model = Disef.create(task, load_config("baselines/disef", {"lora_rank": 2, "lora_alpha": 6}))
    assert error(model.finished().text[...], task.text) < 1e-5
    trained = weights.arrays(model, nnx.Param)
    assert sum(array.size for array in trained.values()) == 4 * 2 * (2 * 32 + 1 * 16)
    assert not weights.arrays(task.clip.image, nnx.Param) and not weights.arrays(task.clip.text, nnx.Param)
    lora = model.text_tower.stack.blocks[0].mixer.qkv.lora
    lora.up[...] = up = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)
    down = np.asarray(lora.down[...])
    expected = np.hstack([down[:, :2] @ up[:, :16], np.zeros((16, 16)), down[:, 2:] @ up[:, 16:]])
    assert error(lora.update(), 3 * expected) < 1e-5
