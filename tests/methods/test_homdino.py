import dataclasses
import json

import golden
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from golden import error

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.identity import Identity
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.config import load_config
from imaginefsl_jax.convert import official
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.disk.name_table import to_ours
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.homdino import HomDino, HomDinoNetwork, Recipe
from imaginefsl_jax.methods.pretraining import Setup
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.models.heads import HeadConfig
from imaginefsl_jax.training.step import start

GOLDEN = golden.tensors("homdino_tiny")
STEPS = json.loads((golden.FIXTURES / "homdino_tiny.json").read_text())
RECIPE = Recipe(4, (1e-3, 2.5e-4), frozen_prototype_steps=1, momentum=(0.9, 1.0), temperature_warmup=0.75)


def reference(prefix):
    return to_ours(official.TEACHER, weights.under(prefix, GOLDEN), official.TEACHER_EXEMPT)


def golden_method(drop_path=0.0, recipe=RECIPE):
    adapter, heads = AdapterConfig(32, 2, 3, 8, 64), HeadConfig(48, 16, 40)
    student = nnx.eval_shape(lambda: HomDinoNetwork(128, adapter, heads, drop_path, nnx.Rngs(0)))
    return HomDino(golden.tower(), weights.fill(student, reference("init.")), recipe, Identity("golden", None, ""))


def golden_batch(method, step):
    """One group of eight crops."""
    chunk = {"image": GOLDEN[f"step{step}.images"][None], "masks": GOLDEN[f"step{step}.masks"][None]}
    return nnx.jit(HomDino.encode)(method, chunk | {"keys": jax.random.split(jax.random.key(0), 1)})


def test_every_stage_matches_the_authors():
    @nnx.jit
    def stages(method, images, masks):
        teacher, tokens = method.teacher, method.tower(images)
        adapted = teacher.adapter(tokens)
        hom = teacher.adapter.pool(adapted)
        return {
            "tower_tokens": tokens,
            "tower_tokens_masked": method.tower(images, masks, method.student.mask_token[...]),
            "adapter_tokens": adapted,
            "hom": hom,
            "hom_logits": teacher.hom_head(hom),
            "mim_logits": teacher.mim_head(adapted[:, 1:]),
        }

    for name, ours in stages(golden_method(), GOLDEN["step0.images"], GOLDEN["step0.masks"]).items():
        assert error(ours, GOLDEN[f"step0.{name}"]) < 1e-4, name


def gradients_of(method, batch, chunk_size=None):
    step, state, frozen = start(method, len(batch["image"]), chunk_size)
    gradients, _, statistics = jax.jit(step.gradients)(state, frozen, batch, 0)
    return weights.under("student.", gradients), statistics


def test_gradients_match_the_authors():
    method = golden_method()
    ours, theirs = gradients_of(method, golden_batch(method, 0))[0], reference("step0.grad.")
    assert error(ours, theirs) < 1e-3
    modules = {"mask_token": "backbone", "adapter": "adapter", "hom_head": "dino_head", "mim_head": "ibot_head"}
    for module, their_name in modules.items():
        assert error(weights.under(module, ours), weights.under(module, theirs)) < 1e-3, module
        norm = optax.tree.norm(weights.under(module, ours))
        assert norm == pytest.approx(STEPS[0]["grad_norms"][their_name], rel=1e-3)


def test_three_steps_match_the_authors():
    method = golden_method()
    step, state, frozen = start(method, 1)
    for number, theirs in enumerate(STEPS):
        state, ours = step.update(state, frozen, golden_batch(method, number), np.int32(number))
        for our_name, their_name in {
            "hom_loss": "hom_term",
            "mim_loss": "mim_term",
            "learning_rate": "lr",
            "weight_decay": "weight_decay",
            "teacher_momentum": "momentum",
            "teacher_temperature": "teacher_temp",
        }.items():
            assert ours[our_name] == pytest.approx(theirs[their_name], rel=1e-4), (number, our_name)
    trained, initial = step.method(state, frozen), reference("init.")
    for name in ("student", "teacher"):
        ours, theirs = weights.arrays(getattr(trained, name)), reference(f"final.{name}.")
        assert error(*({key: side[key] - initial[key] for key in initial} for side in (ours, theirs))) < 5e-2
    assert error(trained.hom_centre[...], GOLDEN["final.hom_center"]) < 1e-4
    assert error(trained.mim_centre[...], GOLDEN["final.mim_center"]) < 1e-4


def test_a_fixed_mask_token_leaves_every_other_gradient_as_it_was():
    method = golden_method(recipe=dataclasses.replace(RECIPE, fixed_mask_token=True))
    ours, theirs = gradients_of(method, golden_batch(method, 0))[0], reference("step0.grad.")
    assert theirs.pop("mask_token").any() and not ours.pop("mask_token").any()
    assert error(ours, theirs) < 1e-3


def prepared(method, images):
    step, state, frozen = start(method, len(images))
    return step.prepare(state, frozen, {"image": images}, np.uint32(0), np.int32(0))


def test_chunks_keep_the_result_and_half_of_the_crops_are_masked():
    method = golden_method(drop_path=0.3)
    batch = prepared(method, GOLDEN["step0.images"].reshape(4, 2, 48, 48, 3))
    assert batch["masks"].any(-1).sum(1).tolist() == [1] * 4
    (whole, whole_statistics), (chunked, statistics) = (gradients_of(method, batch, size) for size in (4, 2))
    assert error(chunked, whole) < 1e-3
    assert error(statistics, whole_statistics) < 1e-5


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_black_pictures_give_finite_gradients_and_sixteen_bits_stay_close(dtype):
    method = with_precision(golden_method(), Precision(dtype))
    step, state, frozen = start(method, 1)
    gradients, batch = jax.jit(step.gradients), golden_batch(method, 0)
    ours, _, statistics = gradients(state, frozen, batch, 0)
    assert statistics["loss"] == pytest.approx(STEPS[0]["hom_term"] + STEPS[0]["mim_term"], rel=0.03)
    # The cube root makes the adapter's gradient too touchy to compare in 16 bits; this head does not pass through it.
    assert error(weights.under("student.mim_head", ours), weights.under("mim_head", reference("step0.grad."))) < 0.1
    # Equal tokens have no variance and no skew, where the roots are steepest.
    flat = batch | {"image": jnp.zeros_like(batch["image"]), "tokens": jnp.zeros_like(batch["tokens"])}
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients(state, frozen, flat, 0)))


def test_parameter_counts_match_the_paper():
    def network(width, depth=None):
        return nnx.eval_shape(
            lambda: HomDinoNetwork(768, AdapterConfig.for_width(width, depth), HeadConfig(), 0, nnx.Rngs(0))
        )

    base = network(512)
    assert round(weights.count(base.hom_head) / 1e6, 1) == 4.5
    assert round(weights.count(base.mim_head) / 1e6, 1) == 2.9
    # The paper counts the blocks' matrices; biases and norms add 0.3%.
    for depth, millions in {2: 3.67, None: 7.34, 6: 11.01}.items():
        adapter = weights.arrays(network(512, depth).adapter)
        assert round(sum(array.size for name, array in adapter.items() if "kernel" in name) / 1e6, 2) == millions
    assert base.adapter.pool.size == 2048
    assert network(768).adapter.config == AdapterConfig(768, 6, 9, 64, 1536)


def test_a_short_run_keeps_the_teacher_sharp_and_the_papers_run_its_schedule(tiny_clip, colours):
    def temperature(steps, share):
        config = load_config("homdino", {"steps": steps, "adapter.depth": 1, "heads.hidden": 16})
        setup = Setup(config, load_clip(tiny_clip), open_images(colours), 8)
        return float(nnx.eval_shape(lambda: HomDino.create(setup))._teacher_temperature(int(share * steps)))

    assert temperature(100, 1.0) == pytest.approx(0.04, abs=5e-4)
    assert temperature(135_600, 0.15) == pytest.approx(0.055, abs=1e-5)
