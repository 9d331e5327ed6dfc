"""The one training step, as two compiled functions: `prepare` for a batch, and `update` for each trial."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.threads import ordered_map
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
        self.prepare: Any = jax.jit(self._prepare, out_shardings=sharding.by_rows())
        self.update: Any = jax.jit(self._update, donate_argnums=0, out_shardings=sharding.replicated())

    def method(self, state: State, frozen: Arrays) -> Method:
        return weights.assemble(self.structure, state.params | state.buffers | frozen)

    def _prepare(self, state: State, frozen: Arrays, batch: Batch, seed: jax.Array, step: jax.Array) -> Batch:
        return self._encode(state, frozen, self._augment(state, frozen, batch, seed, step))

    def _update(self, state: State, frozen: Arrays, batch: Batch, step: jax.Array) -> tuple[State, Metrics]:
        return self._apply(state, frozen, self.gradients(state, frozen, batch, step), step)

    def _augment(self, state: State, frozen: Arrays, batch: Batch, seed: jax.Array, step: jax.Array) -> Batch:
        key = jax.random.fold_in(jax.random.key(seed), step)
        augment_key, loss_key, batch_key = jax.random.split(key, 3)
        size = len(jax.tree.leaves(batch)[0])
        batch = self.method(state, frozen).augment(batch | {"keys": jax.random.split(augment_key, size)}, batch_key)
        return batch | {"keys": jax.random.split(loss_key, size)}

    def _encode(self, state: State, frozen: Arrays, batch: Batch) -> Batch:
        return sharding.map_chunks(self.method(state, frozen).encode, batch, self.chunks)

    def gradients(self, state: State, frozen: Arrays, batch: Batch, step: Any) -> tuple[Arrays, Arrays, Metrics]:
        """The gradients, the buffers that the loss changed and the statistics (with `loss`) of a prepared batch."""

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
        return gradients, changed, statistics

    def _apply(self, state: State, frozen: Arrays, found: tuple, step: jax.Array) -> tuple[State, Metrics]:
        gradients, changed, statistics = found
        updates, optimizer = self.method(state, frozen).optimizer(step).update(gradients, state.optimizer, state.params)
        new = State(optax.apply_updates(state.params, updates), state.buffers | changed, optimizer, jnp.int32(0))
        method = self.method(new, frozen)
        metrics = method.after_update(statistics, step) | {"loss": statistics["loss"]}
        new = new._replace(buffers=weights.arrays(method, weights.BUFFERS))

        metrics["gradient_norm"] = optax.tree.norm(gradients)
        # A sum is finite only if every term is.
        total = metrics["loss"] + metrics["gradient_norm"] + optax.tree.sum((new.params, new.buffers))
        old = state._replace(skipped=state.skipped + 1)
        new = jax.tree.map(functools.partial(jnp.where, jnp.isfinite(total)), new, old)
        return new, metrics | {"skipped": new.skipped}


class StepInLanes(Step):
    """The same step on one CPU, with its chunks shared among threads. A prepared batch is a list, with a part for each.

    XLA divides every operation among the cores, which then wait for each other and pass each result between their
    caches. It overlaps only the programs that different threads start.
    """

    def __init__(self, structure: nnx.GraphDef[Method], chunks: int, lanes: int) -> None:
        super().__init__(structure, chunks // lanes)

        @jax.jit
        def augmented_parts(*arguments: Any) -> list[Batch]:
            parts = sharding.split_chunks(self._augment(*arguments), lanes)
            return [jax.tree.map(operator.itemgetter(lane), parts) for lane in range(lanes)]

        @functools.partial(jax.jit, donate_argnums=0, out_shardings=sharding.replicated())
        def apply_mean(state: State, frozen: Arrays, found: list[tuple], step: jax.Array) -> tuple[State, Metrics]:
            return self._apply(state, frozen, jax.tree.map(lambda *parts: sum(parts) / lanes, *found), step)

        encode, gradients = jax.jit(self._encode), jax.jit(self.gradients)

        def in_lanes(function: Callable[[Batch], Any], parts: list[Batch]) -> list[Any]:
            return list(ordered_map(lambda part: jax.block_until_ready(function(part)), parts, threads=lanes))

        def prepare(state: State, frozen: Arrays, *rest: Any) -> list[Batch]:
            return in_lanes(lambda part: encode(state, frozen, part), augmented_parts(state, frozen, *rest))

        def update(state: State, frozen: Arrays, parts: list[Batch], step: jax.Array) -> tuple[State, Metrics]:
            return apply_mean(state, frozen, in_lanes(lambda part: gradients(state, frozen, part, step), parts), step)

        self.prepare, self.update = prepare, update


@functools.lru_cache(maxsize=8)
def _shared_step(structure: nnx.GraphDef[Method], chunks: int, lanes: int) -> Step:
    return Step(structure, chunks) if lanes == 1 else StepInLanes(structure, chunks, lanes)


def start(method: Method, batch_size: int, chunk_size: int | None = None) -> tuple[Step, State, Arrays]:
    """The method's step, with its first state and its frozen arrays on the devices."""
    state, frozen = place(method)
    return step_for(method, batch_size, chunk_size), state, frozen


def place(method: Method) -> tuple[State, Arrays]:
    params = weights.arrays(method, nnx.Param)
    optimizer = jax.jit(lambda params: method.optimizer(jnp.int32(0)).init(params))(params)
    state = State(params, weights.arrays(method, weights.BUFFERS), optimizer, np.int32(0))
    # Copies, because the state is donated while the method may share its arrays with a teacher or another trial.
    state = sharding.replicate(jax.tree.map(np.array, state))
    return state, sharding.replicate(weights.arrays(method, weights.Frozen))


def step_for(method: Method, batch_size: int, chunk_size: int | None) -> Step:
    """Its chunks fit the memory that is free now, so `place` every trial first."""
    example_bytes = method.example_bytes()
    chunks = sharding.count_chunks(batch_size, example_bytes, chunk_size, method.repeats_work) if example_bytes else 1
    # `chunk_size` is a bound on memory, which lanes would multiply.
    return _shared_step(nnx.graphdef(method), chunks, 1 if chunk_size else sharding.count_lanes(chunks))
