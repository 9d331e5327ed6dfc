"""The one training step, as two compiled functions: `prepare` for a batch, and `update` for each trial."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from imaginefsl_jax import sharding, weights
from imaginefsl_jax.training.method import Batch, Method, Metrics
from imaginefsl_jax.weights import Arrays


class State(NamedTuple):
    """Everything that changes in training, and so everything that a checkpoint holds."""

    params: Arrays
    buffers: Arrays
    optimizer: Any
    skipped: Any  # how many steps in a row were not finite


class Step:
    def __init__(self, structure: nnx.GraphDef[Method], chunks: int) -> None:
        self.structure, self.chunks = structure, chunks
        self.prepare = jax.jit(self._prepare, out_shardings=sharding.by_rows())
        self.update = jax.jit(self._update, donate_argnums=0, out_shardings=sharding.replicated())

    def method(self, state: State, frozen: Arrays) -> Method:
        return weights.assemble(self.structure, state.params | state.buffers | frozen)

    def _prepare(self, state: State, frozen: Arrays, batch: Batch, seed: jax.Array, step: jax.Array) -> Batch:
        method = self.method(state, frozen)
        key = jax.random.fold_in(jax.random.key(seed), step)
        augment_key, loss_key, batch_key = jax.random.split(key, 3)
        size = len(jax.tree.leaves(batch)[0])
        batch = method.augment(batch | {"keys": jax.random.split(augment_key, size)}, batch_key)
        return sharding.map_chunks(method.encode, batch | {"keys": jax.random.split(loss_key, size)}, self.chunks)

    def gradients(self, state: State, frozen: Arrays, batch: Batch, step: Any) -> tuple[Arrays, Arrays, Metrics]:
        """The gradients, the buffers and the statistics (with `loss`) of a prepared batch."""

        def loss(params: Arrays, chunk: Batch) -> tuple[jax.Array, tuple[Arrays, Metrics]]:
            method = self.method(state._replace(params=params), frozen)
            value, statistics = method.loss(chunk, step)
            changed = {k: v for k, v in weights.arrays(method, weights.BUFFERS).items() if v is not state.buffers[k]}
            return value, (changed, statistics | {"loss": value})

        # Traced once, although the scan needs its shapes before it starts.
        of_chunk = jax.jit(jax.grad(loss, has_aux=True), inline=True)
        if self.chunks == 1:
            mean = of_chunk(state.params, batch)
        else:

            def add(total: Any, chunk: Batch) -> tuple[Any, None]:
                return jax.tree.map(lambda a, b: a + b / self.chunks, total, of_chunk(state.params, chunk)), None

            chunks = sharding.split_chunks(batch, self.chunks)
            shapes = of_chunk.eval_shape(state.params, jax.tree.map(lambda x: x[0], chunks))
            mean, _ = jax.lax.scan(add, jax.tree.map(lambda x: jnp.zeros(x.shape), shapes), chunks)
        gradients, (changed, statistics) = mean
        return gradients, state.buffers | changed, statistics

    def _update(self, state: State, frozen: Arrays, batch: Batch, step: jax.Array) -> tuple[State, Metrics]:
        gradients, buffers, statistics = self.gradients(state, frozen, batch, step)
        updates, optimizer = self.method(state, frozen).optimizer(step).update(gradients, state.optimizer, state.params)
        new = State(optax.apply_updates(state.params, updates), buffers, optimizer, jnp.int32(0))
        method = self.method(new, frozen)
        metrics = method.after_update(statistics, step) | {"loss": statistics["loss"]}
        new = new._replace(buffers=weights.arrays(method, weights.BUFFERS))

        metrics["gradient_norm"] = optax.tree.norm(gradients)
        # A sum is finite only if every term is.
        total = metrics["loss"] + metrics["gradient_norm"] + optax.tree.sum((new.params, new.buffers))
        old = state._replace(skipped=state.skipped + 1)
        new = jax.tree.map(functools.partial(jnp.where, jnp.isfinite(total)), new, old)
        return new, metrics | {"skipped": new.skipped}


@functools.lru_cache(maxsize=8)
def _shared_step(structure: nnx.GraphDef[Method], chunks: int) -> Step:
    return Step(structure, chunks)


def start(method: Method, batch_size: int, chunk_size: int | None = None) -> tuple[Step, State, Arrays]:
    """The method's step, with its first state and its frozen arrays on the devices."""
    chunks = sharding.count_chunks(batch_size, method.example_bytes(), chunk_size) if method.example_bytes() else 1
    params = weights.arrays(method, nnx.Param)
    optimizer = jax.jit(lambda params: method.optimizer(jnp.int32(0)).init(params))(params)
    state = State(params, weights.arrays(method, weights.BUFFERS), optimizer, np.int32(0))
    # Copies, because the state is donated while the method may share its arrays with a teacher or another trial.
    state = sharding.replicate(jax.tree.map(np.array, state))
    return _shared_step(nnx.graphdef(method), chunks), state, sharding.replicate(weights.arrays(method, weights.Frozen))
