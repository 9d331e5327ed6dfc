import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from timm.data.mixup import Mixup, cutmix_bbox_and_lam

from imaginefsl_jax.augment import mixing

SIZE = 20
# timm pairs i with 5 - i; in this order those are neighbours.
NEIGHBOURS = [0, 5, 1, 4, 2, 3]


@pytest.mark.parametrize("kept, centre", [(0.3, None), (0.55, (10, 7)), (0.1, (1, 19))])
def test_mixup_and_cutmix_equal_timms(kept, centre, monkeypatch):
    images = np.random.default_rng(0).uniform(0, 255, (6, SIZE, SIZE, 3)).astype(np.float32)
    labels = np.array([0, 1, 2, 3, 4, 0])
    reference = Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=5)
    monkeypatch.setattr(reference, "_params_per_batch", lambda: (kept, centre is not None))
    positions = iter(centre or ())
    monkeypatch.setattr(np.random, "randint", lambda *_, **__: next(positions))
    expected_images, expected_targets = reference(torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels))

    box = mixing.cut_box(jnp.float32(kept if centre else 1), *jnp.array(centre or (3, 3)), SIZE)
    drawn = mixing.Mix(jnp.float32(1 if centre else kept), box)
    mixed, targets = jax.jit(mixing.mix)(images[NEIGHBOURS], mixing.smoothed_targets(labels[NEIGHBOURS], 5, 0.1), drawn)
    np.testing.assert_allclose(mixed, expected_images.permute(0, 2, 3, 1)[NEIGHBOURS], atol=1e-3)
    np.testing.assert_allclose(targets, expected_targets[NEIGHBOURS], atol=1e-6)


@pytest.mark.parametrize("mixup, cutmix", [(0.8, 1.0), (0.2, 0.0)])
def test_draws_follow_timms_distribution(mixup, cutmix):
    np.random.seed(0)
    draws = [Mixup(mixup, cutmix)._params_per_batch() for _ in range(3000)]
    theirs = [cutmix_bbox_and_lam((64, 64), kept)[1] if cut else kept for kept, cut in draws]
    keys = jax.random.split(jax.random.key(0), 3000)
    kept, box = jax.jit(jax.vmap(lambda key: mixing.draw_mix(key, 64, mixup, cutmix)))(keys)
    areas = np.asarray(box.height) * np.asarray(box.width) / 64**2
    assert (areas > 0).mean() == pytest.approx(0.5 if cutmix else 0, abs=0.03)
    assert ks_2samp(np.asarray(kept) * (1 - areas), np.float32(theirs)).statistic < 0.05
