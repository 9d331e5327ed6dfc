"""Used from Python, the package leaves the program's logging and JAX's settings as they were."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest

from imaginefsl_jax import hosts
from imaginefsl_jax.devices import process

SCRIPT = """
import logging, signal, sys
import jax

def state():
    hooks = sys.unraisablehook, signal.getsignal(signal.SIGTERM)
    return {"root": (list(logging.root.handlers), logging.root.level), "hooks": hooks} | jax.config.values

before = state()
import imaginefsl_jax
from imaginefsl_jax.training.checkpoints import checkpoint_model

clip, root, workdir = sys.argv[1:]
sizes = {"steps": 1, "batch_size": 4, "adapter.depth": 1, "augment": False}
imaginefsl_jax.run("finetune", {"clip": clip, "data.root": root} | sizes, workdir)
assert checkpoint_model(workdir) and imaginefsl_jax.FewShotClassifier.load(workdir).classes
after = state()
print([key for key in before if before[key] != after[key]])
"""


def test_a_job_changes_nothing_of_its_host(tiny_clip, colours, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    command = [sys.executable, "-c", SCRIPT, str(tiny_clip), str(colours), str(tmp_path / "run")]
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
    assert not (tmp_path / "cache/imaginefsl_jax/compiled").exists()


@pytest.mark.parametrize(
    ("several", "chosen", "turned_on"), [(False, None, True), (True, None, False), (False, "x", False)]
)
def test_the_command_line_keeps_compilations_on_one_host_only(several, chosen, turned_on, monkeypatch):
    monkeypatch.setattr(hosts, "several", lambda: several)
    with mock.patch.object(jax, "config", values={"jax_compilation_cache_dir": chosen}) as config:
        process.keep_compilations()
    assert config.update.called == turned_on
