"""The one training loop: it restores, steps, logs and saves, for one method or for many trials on shared batches."""

import collections
import contextlib
import logging
from collections.abc import Callable, Collection, Generator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from clu import parameter_overview
from etils import epath
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import hosts, weights
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.training.checkpoints import Checkpoints
from imaginefsl_jax.training.interrupts import stop_requests
from imaginefsl_jax.training.method import Batch, Method, Metrics
from imaginefsl_jax.training.metrics import MetricsLog
from imaginefsl_jax.training.step import place, step_for

# From the first step and this host's rows of a global batch, the endless stream of those rows.
Batches = Callable[[int, slice], Generator[Batch, None, None]]
# Given the live trials, the names of those worth going on with.
Review = Callable[[Mapping[str, Any]], Collection[str]]

M = TypeVar("M", bound=Method)

# Metrics are read this many steps late, so the devices always have work queued.
_RUN_AHEAD = 2
_MOST_SKIPPED = 5
# Hosts must stop at the same step. Agreeing on it makes them wait for each other, so they do it only this often.
_AGREE_EVERY = 10
_logger = logging.getLogger(__name__)


def train(method: M, batches: Batches, batch_size: int, config: ConfigDict, workdir: epath.Path) -> M:
    """Trains a method, or resumes it, and returns it trained. `config` has the keys of `loop_settings`."""
    return train_trials({"run": method}, batches, batch_size, config, workdir)["run"]


def train_trials(
    methods: Mapping[str, M],
    batches: Batches,
    batch_size: int,
    config: ConfigDict,
    workdir: epath.Path | None,
    reviews: Mapping[int, Review] | None = None,
) -> dict[str, M]:
    """Trains methods that augment and encode alike, each exactly as if alone, and returns those that finished.

    A trial drops out when its loss stays non-finite, or when the review after some step leaves it out. Without a
    `workdir` nothing is written, so the run cannot resume.
    """
    trials = _Trials(methods, batch_size, config)
    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(workdir))) if workdir else None
        step, saved = checkpoints.restore(trials.snapshot()) if checkpoints else (0, {})
        if step:
            _logger.info("Resuming after step %d.", step)
            trials.resume(saved)
        elif workdir and hosts.is_leader():
            _describe(next(iter(methods.values())), workdir)
        del saved
        log = stack.enter_context(contextlib.closing(MetricsLog(workdir, step)))
        stream = stack.enter_context(contextlib.closing(batches(step, sharding.host_rows(batch_size))))
        bar = stack.enter_context(progress_bar(config.name, max(trials.lengths.values()), "step", step))
        requested = stack.enter_context(stop_requests())
        pending: collections.deque[tuple[int, dict[str, Metrics]]] = collections.deque()

        def report(keep: int) -> None:
            while len(pending) > keep:
                done, metrics = pending.popleft()
                last = any(done == trials.lengths[name] for name in metrics)
                row = trials.observe(done, metrics, in_full=last or done == 1 or done % config.log_every == 0)
                if row:
                    log.write(done, row)
                    bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                bar.update()

        while trials.live(step):
            metrics = trials.advance(sharding.shard_rows(next(stream)), step)
            step += 1
            pending.append((step, metrics))
            report(keep=_RUN_AHEAD)
            if reviews and step in reviews:
                report(keep=0)
                live = trials.live(step)
                trials.dropped |= set(live) - set(reviews[step]({name: trials.method(name) for name in live}))
            saves = step % config.checkpoint_every == 0 or not trials.live(step)
            asks = saves or step % _AGREE_EVERY == 0 or not hosts.several()
            stop = asks and hosts.anywhere(requested.is_set())
            if checkpoints and (saves or stop):
                report(keep=0)
                log.flush()
                checkpoints.save(step, trials.snapshot(), trials.method(trials.remaining()[0]).result())
            if stop:
                _logger.info("Saving step %d before stopping." if checkpoints else "Stopping at step %d.", step)
                break
        report(keep=0)
        if checkpoints:  # Signals are still held back here, so that they cannot cut the last save short.
            checkpoints.wait()
        if hosts.anywhere(requested.is_set()):
            raise KeyboardInterrupt
    return {name: trials.method(name) for name in trials.remaining()}


def _describe(method: Method, workdir: epath.Path) -> None:
    trained = weights.arrays(method, nnx.Param)
    write_atomic(workdir / "parameters.txt", parameter_overview.get_parameter_overview(trained, include_stats=False))
    _logger.info("Training %s parameters, listed in parameters.txt.", f"{weights.count(method, nnx.Param):,}")


class _Trials:
    """The states of the trials, and which of them still run."""

    def __init__(self, methods: Mapping[str, Method], batch_size: int, config: ConfigDict) -> None:
        placed = {name: place(method) for name, method in methods.items()}
        self._states = {name: state for name, (state, _) in placed.items()}
        self._frozen = {name: frozen for name, (_, frozen) in placed.items()}
        self._steps = {name: step_for(method, batch_size, config.chunk_size) for name, method in methods.items()}
        self._seed = np.uint32(config.seed)
        self.lengths = {name: int(method.steps[...]) for name, method in methods.items()}
        self.dropped: set[str] = set()

    def remaining(self) -> list[str]:
        return [name for name in self.lengths if name not in self.dropped]

    def live(self, step: int) -> list[str]:
        return [name for name in self.remaining() if step < self.lengths[name]]

    def method(self, name: str) -> Any:
        return self._steps[name].method(self._states[name], self._frozen[name])

    def advance(self, batch: Batch, step: int) -> dict[str, Metrics]:
        live, number = self.live(step), np.int32(step)
        batch = self._steps[live[0]].prepare(self._states[live[0]], self._frozen[live[0]], batch, self._seed, number)
        metrics = {}
        for name in live:
            update = self._steps[name].update
            self._states[name], metrics[name] = update(self._states[name], self._frozen[name], batch, number)
        return metrics

    def observe(self, step: int, metrics: Mapping[str, Metrics], in_full: bool) -> dict[str, float]:
        """Drops trials that stay non-finite, and returns the row to log if `in_full`."""
        for name in [name for name in metrics if name not in self.dropped]:
            skipped = int(metrics[name]["skipped"])
            if skipped >= min(_MOST_SKIPPED, self.lengths[name]):
                self.dropped.add(name)
                problem = f"The loss or gradient has not been finite since step {step - skipped + 1}"
                if not self.remaining():
                    raise UserError(f"{problem}; no such step reached the weights. Try a lower learning_rate.")
                _logger.warning("%s in trial %s, which is dropped.", problem, name)
        if not in_full:
            return {}
        if len(self.lengths) == 1:
            return {key: float(value) for key, value in jax.device_get(*metrics.values()).items()}
        losses = {f"loss/{name}": float(values["loss"]) for name, values in metrics.items()}
        return {"loss": float(np.fmin.reduce(list(losses.values())))} | losses

    def snapshot(self) -> dict:
        return {"trials": self._states, "dropped": np.array([name in self.dropped for name in self.lengths])}

    def resume(self, snapshot: dict) -> None:
        self._states = sharding.replicate(snapshot["trials"])
        self.dropped = {name for name, dropped in zip(self.lengths, snapshot["dropped"], strict=True) if dropped}
