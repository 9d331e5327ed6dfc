import jax
import numpy as np
import pytest
import torch
from timm.loss import SoftTargetCrossEntropy
from timm.models.vision_transformer import VisionTransformer
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler

from imaginefsl_jax.augment.deit import DeitRecipe
from imaginefsl_jax.convert.timm_files import to_state_dict
from imaginefsl_jax.fractals import spatial
from imaginefsl_jax.methods.deit_training import DeitTraining, Optimisation, Targets
from imaginefsl_jax.methods.supply import HostCrops, Pictures, PointClouds
from imaginefsl_jax.models.architecture import Architecture
from imaginefsl_jax.models.networks import new_network
from imaginefsl_jax.training.step import start

SMALL = Architecture("vit", 16, (1,), patch=4, heads=2, image_size=8)


@pytest.mark.parametrize("optimizer, rate", [("adamw", 1e-3), ("sgd", 0.05)])
def test_six_steps_equal_timms(optimizer, rate):
    network = new_network(SMALL, 3)
    plan = Optimisation(optimizer, rate, weight_decay=0.5, steps=6, warmup_steps=2)
    method = DeitTraining(network, "abc", HostCrops(), DeitRecipe(size=8), Targets(), plan)
    first = to_state_dict(method.result())
    model = VisionTransformer(8, 4, num_classes=3, embed_dim=16, depth=1, num_heads=2)
    model.load_state_dict({name: torch.tensor(array) for name, array in first.items()})
    their_optimizer = create_optimizer_v2(model, optimizer, rate, weight_decay=0.5)
    schedule = CosineLRScheduler(their_optimizer, 6, lr_min=1e-5, warmup_t=2, warmup_lr_init=1e-6)

    rng = np.random.default_rng(0)
    step, state, frozen = start(method, 8)
    for number in range(6):
        images, targets = np.float32(rng.uniform(0, 255, (8, 8, 8, 3))), np.float32(rng.dirichlet([1, 1, 1], 8))
        batch = {"image": images, "target": targets, "keys": jax.random.split(jax.random.key(0), 8)}
        state, metrics = step.update(state, frozen, batch, np.int32(number))
        schedule.step(number)
        their_optimizer.zero_grad()
        logits = model(torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1)
        loss = SoftTargetCrossEntropy()(logits, torch.tensor(targets))
        loss.backward()
        their_optimizer.step()
        assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-5)
        assert metrics["learning_rate"] == pytest.approx(their_optimizer.param_groups[0]["lr"], rel=1e-5)
    for name, ours in to_state_dict(step.method(state, frozen).result()).items():
        theirs = model.state_dict()[name].numpy()
        # The keys' bias has no gradient but rounding error, which Adam scales up.
        tolerance = 0.1 if name.endswith("qkv.bias") else 2e-3
        assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs - first[name]), name


def test_every_sample_of_a_3d_category_has_its_own_yaw():
    clouds = np.random.default_rng(0).uniform(-1, 1, (3, 200, 3)).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 20)
    views, _ = jax.jit(lambda keys: PointClouds(clouds)({"index": np.full(20, 1)}, keys))(keys)
    assert len({np.asarray(view).tobytes() for view in views}) == 20
    expected = jax.jit(lambda key: spatial.render(clouds[1], spatial.random_yaw(key)))(keys[3])
    assert (views[3, ..., 0] != expected).sum() <= 2


def test_targets_say_how_much_of_each_class_is_in_the_mixed_image():
    levels = np.array([0, 100, 250], np.uint8)
    source = Pictures(np.broadcast_to(levels[:, None, None, None], (3, 10, 10, 1)), np.full((3, 2), 10))
    recipe, plan = DeitRecipe(size=8, magnitude=0, erasing=0), Optimisation("sgd", 0, 0, 1, 0)
    method = DeitTraining(new_network(SMALL, 3), "abc", source, recipe, Targets(smoothing=0), plan)
    index = np.array([0, 1, 2, 0, 1, 2])
    augment = jax.jit(
        lambda key: method.augment({"index": index, "label": index, "keys": jax.random.split(key, 6)}, key)
    )
    batches = [jax.device_get(augment(jax.random.key(seed))) for seed in range(12)]
    for batch in batches:
        np.testing.assert_allclose(batch["image"].mean((1, 2, 3)), batch["target"] @ levels, atol=1e-2)
    assert {len(np.unique(batch["image"][0])) for batch in batches} == {1, 2}, "Mixup blends and CutMix pastes"
