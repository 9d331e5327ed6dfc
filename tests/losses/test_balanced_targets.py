import numpy as np

from imaginefsl_jax.losses.distillation import balanced_targets


def test_three_rounds_of_sinkhorn_knopp_and_their_limit():
    logits = np.random.default_rng(0).uniform(-0.2, 0.2, (12, 4)).astype(np.float32)
    plan = np.exp(np.float64(logits) / 0.04)
    for _ in range(3):
        plan /= 4 * plan.sum(0)
        plan /= 12 * plan.sum(1, keepdims=True)
    np.testing.assert_allclose(balanced_targets(logits, 0.04), 12 * plan, atol=1e-5)
    np.testing.assert_allclose(balanced_targets(logits, 0.04, iterations=50).sum(0), 3, rtol=1e-3)
