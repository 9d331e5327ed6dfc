"""Real processes for tests: several hosts on loopback, simulated devices, and runs to kill.

They are forked from one that has imported everything, which saves each of them seconds.
"""

import functools
import json
import multiprocessing
import os
import socket
import tempfile
from pathlib import Path

import jax
import jaxlib._jax

from imaginefsl_jax import cli

_WORKFLOWS = ("pretrain_adapter", "few_shot.fit", "evaluate", "predict", "ofdb.pretrain")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["grain", "tensorboardX", *(f"imaginefsl_jax.workflows.{n}" for n in _WORKFLOWS)])
_PATIENCE = 400


class Child:
    """`function(*arguments)` in a process of its own. The function must be in a module that is not a test."""

    def __init__(self, function, *arguments, devices=1, environment=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        details = (function, arguments, devices, environment or {}, self._folder)
        self.process = _CONTEXT.Process(target=_main, args=details, daemon=True)
        self.process.start()

    def output(self):
        return (self._folder / "output").read_text()

    def result(self):
        self.process.join(_PATIENCE)
        self.process.kill()
        assert (self._folder / "result").exists(), self.output()
        return json.loads((self._folder / "result").read_text())


def pod(function, *arguments, devices=1):
    """Two children that `hosts.connect` joins."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        launch = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
    return [Child(function, *arguments, devices=devices, environment=launch | {"JAX_PROCESS_ID": n}) for n in "01"]


def _main(function, arguments, devices, environment, folder):
    with open(folder / "output", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.environ.update(environment)
    if environment or devices > 1:
        # These programs are compiled for a few tiny steps, so optimising them would take most of the time.
        os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    jax.config.update("jax_num_cpu_devices", devices)
    # Gloo would listen on whatever address the machine's name has.
    gloo = jaxlib._jax.make_gloo_tcp_collectives
    jaxlib._jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    try:
        (folder / "result").write_text(json.dumps(function(*arguments)))
    finally:
        jax.distributed.shutdown()  # As at the exit of an ordinary process.


def command(name, workdir, settings):
    options = [f"--config.{key}={value}" for key, value in settings.items()]
    return [f"--config={name}", f"--workdir={workdir}", *options]


def run_commands(*commands):
    """The exit status of each. HOST in a word stands for this host's number."""
    host = os.environ.get("JAX_PROCESS_ID", "0")
    return [cli.main([word.replace("HOST", host) for word in words]) for words in commands]
