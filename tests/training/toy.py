"""A method that compiles in a moment, with everything that a checkpoint must hold: weights, a buffer and Adam."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.config import loop_settings, settings
from imaginefsl_jax.models.model_store import About, StoredModel
from imaginefsl_jax.training import loop
from imaginefsl_jax.training.method import Method

STEPS, BATCH, WIDTH = 12, 8, 64


class Regression(Method):
    def __init__(self, rate=0.01):
        super().__init__(STEPS)
        self.kernel = nnx.Param(np.zeros((WIDTH, WIDTH), np.float32))
        self.average = weights.Buffer(np.zeros((WIDTH, WIDTH), np.float32))
        self.rate = weights.Frozen(np.float32(rate))

    def loss(self, chunk, step):
        noisy = chunk["x"] + 0.1 * jax.vmap(jax.random.normal)(chunk["keys"])[:, None]
        total = self.kernel[...].sum()
        # Zero, whose gradient is not finite where "cusp" is 0.
        cusp = jnp.sqrt(total - jax.lax.stop_gradient(total) + chunk["cusp"].min()) * 0
        return ((noisy @ self.kernel[...] - chunk["x"]) ** 2).mean() + cusp, {}

    def optimizer(self, step):
        return optax.adam(self.rate[...])

    def after_update(self, statistics, step):
        self.average[...] = (self.average[...] + self.kernel[...]) / 2
        return {}

    def result(self):
        return StoredModel("toy", About(), {}, weights.arrays(self, weights.LEARNED))


def train_trials(workdir, methods, *, bad_loss=(), bad_gradient=(), reviews=None):
    """`bad_loss` and `bad_gradient` hold the steps, counted from 1, at which those are not finite."""

    def batches(first, rows):
        for step in itertools.count(first + 1):
            x = np.random.default_rng(step).normal(size=(BATCH, WIDTH)).astype(np.float32)
            x[0, 0] = np.inf if step in bad_loss else 0
            yield {"x": x[rows], "cusp": np.full(BATCH, step not in bad_gradient, np.float32)[rows]}

    config = settings("toy", name="toy", **loop_settings(checkpoint_every=4, log_every=1))
    trained = loop.train_trials(methods, batches, BATCH, config, epath.Path(workdir), reviews)
    return {name: method.result() for name, method in trained.items()}


def train(workdir, **faults):
    return train_trials(workdir, {"run": Regression()}, **faults)["run"]
