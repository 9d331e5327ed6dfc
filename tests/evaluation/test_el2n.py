import numpy as np

from imaginefsl_jax.evaluation.el2n import easiest_and_hardest, el2n


def test_scores_run_from_sure_and_right_to_sure_and_wrong():
    logits = np.array([[50.0, 0, 0, 0], [0, 0, 0, 0], [0, 50, 0, 0]])
    np.testing.assert_allclose(el2n(logits, np.zeros(3, int)), [0, 0.75**0.5, 2**0.5], atol=1e-6)


def test_the_two_ends_are_disjoint_and_in_the_ratio_even_with_ties():
    rng = np.random.default_rng(0)
    for _ in range(200):
        scores = rng.integers(0, 5, rng.integers(1, 30))
        count, share = int(rng.integers(1, len(scores) + 1)), rng.choice([0, 0.1, 0.5, 1])
        easy, hard = easiest_and_hardest(scores, count, share)
        assert len({*easy, *hard}) == count and abs(len(easy) - share * count) <= 0.5
        assert list(scores[easy]) == sorted(scores)[: len(easy)]
        assert list(scores[hard]) == sorted(scores)[len(scores) - len(hard) :]
