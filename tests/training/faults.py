"""Things that go wrong at a chosen moment."""

import contextlib
import os
import resource
import signal
import time
from unittest import mock

import jax
import numpy as np
from etils import epath
from training import processes, toy

from imaginefsl_jax import hosts
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import About, StoredModel
from imaginefsl_jax.training import loop
from imaginefsl_jax.training.checkpoints import Checkpoints, checkpoint_model


@contextlib.contextmanager
def during_step(number, action):
    """Calls `action` in any training loop as it starts that step, counted from 1."""
    advance = loop._Trials.advance

    def advance_and_act(trials, batch, step):
        if step + 1 == number:
            action()
        return advance(trials, batch, step)

    with mock.patch.object(loop._Trials, "advance", advance_and_act):
        yield


def signal_during_step(number, which=signal.SIGTERM):
    return during_step(number, lambda: signal.raise_signal(which))


def commands_with_sigterm(*commands):
    """Takes (words, step) pairs. Only the last host gets the signal, and none does if the step is None."""
    statuses = []
    for words, step in commands:
        with signal_during_step(step if os.environ.get("JAX_PROCESS_ID") != "0" else None):
            statuses += processes.run_commands(words)
    return statuses


def train_while_the_disk_fills(workdir, step):
    """From that step on, the system refuses to let any file grow past a few kilobytes. Returns the message."""
    hosts.connect()
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with during_step(step, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, unlimited[1]))):
            toy.train(workdir)
    except UserError as error:
        return str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    return None


def fail_to_read_and_write_many_arrays(workdir):
    """Most of the arrays are still under way when the first one fails. Returns the message of the write."""
    arrays = {f"a{n}": np.random.default_rng(n).integers(2**32, size=20000, dtype=np.uint32) for n in range(100)}

    def save(step):
        with contextlib.closing(Checkpoints(epath.Path(workdir))) as store:
            store.save(step, arrays, StoredModel("toy", About(), {}, {}))

    save(1)
    for file in workdir.glob("checkpoints/1/arrays/ocdbt.process_0/d/*"):
        if file.stat().st_size > 70000:
            os.truncate(file, 1000)
    assert checkpoint_model(workdir) is None
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        save(2)
    except UserError as error:
        time.sleep(0.5)
        return str(error)
    return None


def count_chunks_while_one_host_is_fuller():
    """Outside a traced function and inside one."""
    hosts.connect()
    memory = {"bytes_limit": 64, "bytes_in_use": 0 if hosts.is_leader() else 56}

    def count():
        with mock.patch.object(type(jax.local_devices()[0]), "memory_stats", lambda device: memory):
            return sharding.count_chunks(64, 1)

    return count(), int(jax.jit(count)())


def train_while_one_host_fails(workdir):
    def fail():
        if not hosts.is_leader():
            raise UserError("This host cannot read its pictures.")

    hosts._SHUTDOWN_SECONDS = 2
    hosts.connect()
    with during_step(6, fail):
        toy.train(workdir)
