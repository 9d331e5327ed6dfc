"""Each closed form against scikit-learn or its paper's formula, written out another way."""

import dataclasses

import numpy as np
import pytest
import tiny
from golden import error
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from imaginefsl_jax.config import load_config
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.methods.baselines.closed_form import Embedded, embed_examples
from imaginefsl_jax.methods.baselines.gda import Gda
from imaginefsl_jax.methods.baselines.linear_probe import LinearProbe
from imaginefsl_jax.methods.baselines.proker import Proker
from imaginefsl_jax.methods.baselines.tip_adapter import TipAdapter
from imaginefsl_jax.methods.task import Task

X, QUERIES, TEXT = (normalize(np.random.default_rng(n).normal(1, 1, (n, 6))) for n in (12, 5, 3))
LABELS = np.arange(12) % 3
EXAMPLES = Embedded(X, LABELS, np.ones(12), TEXT)
ZERO_SHOT = 100 * QUERIES @ TEXT.T


def scores(method, examples=EXAMPLES, **values):
    return np.asarray(method.scores(method.solve(examples, **values), QUERIES))


def test_tip_adapter():
    votes = [[sum(np.exp(-5 * (1 - q @ x)) for x in X[c::3]) for c in range(3)] for q in QUERIES]
    assert error(scores(TipAdapter, alpha=2, beta=5) - ZERO_SHOT, 2 * np.array(votes)) < 1e-4


def test_proker_is_kernel_ridge_regression_on_the_residual():
    shares = np.linspace(0.2, 1, 12)
    # On unit vectors, exp(-beta (1 - cosine)) is a Gaussian kernel.
    ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=1.7 / 2).fit(X, np.eye(3)[LABELS] - X @ TEXT.T, shares)
    ours = scores(Proker, dataclasses.replace(EXAMPLES, weights=shares), beta=1.7, ridge=0.1)
    assert error(ours - ZERO_SHOT, 100 * 0.1 * ridge.predict(QUERIES)) < 1e-4


def test_gda_gives_the_posterior_of_gaussians_with_a_shared_precision():
    means = np.stack([X[c::3].mean(0) for c in range(3)])
    covariance = np.cov((X - means[LABELS]).T)
    precision = 6 * np.linalg.pinv(11 * covariance + np.trace(covariance) * np.eye(6))
    log_densities = [[-(q - mean) @ precision @ (q - mean) / 2 for mean in means] for q in QUERIES]
    assert error(softmax((scores(Gda, alpha=0.5) - ZERO_SHOT) / 0.5, 1), softmax(log_densities, 1)) < 1e-3


@pytest.mark.parametrize("labels", [LABELS, 2 * (np.arange(12) % 2)], ids=["three classes", "one has no pictures"])
def test_the_linear_probe_gives_scikit_learns_probabilities(labels):
    theirs = LogisticRegression(C=10).fit(X, labels)
    ours = softmax(scores(LinearProbe, dataclasses.replace(EXAMPLES, labels=labels), inverse_penalty=10), 1)
    assert error(ours[:, theirs.classes_], theirs.predict_proba(QUERIES)) < 1e-4


@pytest.mark.parametrize(("averaged", "rows"), [(True, 8), (False, 24)])
def test_shots_keep_their_share_however_many_crops_and_generated_images(averaged, rows, tiny_clip, tmp_path):
    shots, generated = (open_images(tiny.write_classes(tmp_path / str(count), count)) for count in (2, 5))
    task = Task(open_encoder(tiny_clip), shots, [[name] for name in shots.names], [True] * 4, generated)
    examples = embed_examples(task, load_config("baselines/gda", {"crops": 3}), averaged)
    assert (examples.weights[:rows].sum(), examples.weights[rows:].sum()) == pytest.approx((8, 2))
    assert examples.labels.tolist() == [*np.repeat(range(4), rows // 4), *generated.labels]
    assert len(np.unique(examples.features, axis=0)) == rows + 20
