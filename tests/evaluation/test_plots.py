import numpy as np
from scipy.stats import gaussian_kde

from imaginefsl_jax.evaluation.plots import density, shots_figure


def test_the_density_is_scipys_and_takes_equal_values():
    values, at = np.random.default_rng(0).normal(0, 5, 49), np.linspace(-9, 9, 20)
    np.testing.assert_allclose(density(values, at, 1.0), gaussian_kde(values)(at))
    assert np.isfinite(density(np.ones(9), at, 1.0)).all()


def test_accuracies_are_drawn_in_order_of_shots():
    shots = {"16": {"mean": 90.0, "std": None}, "2": {"mean": 70.0, "std": 1.0}}
    panel = shots_figure({"mine": [{"set": "dtd", "zero_shot": 40.0, "shots": shots}]}).axes[0]
    assert panel.get_title() == "dtd"
    assert [line.get_xydata().tolist() for line in panel.lines] == [[[2, 70], [16, 90]], [[0, 40]]]
