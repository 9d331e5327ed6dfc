import json
import logging
import os
from pathlib import Path

# Before JAX is imported, and inherited by the processes that tests start: they all share compilations.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("NO_GCE_CHECK", "true")

import hypothesis
import pytest
import tiny

from imaginefsl_jax import cli

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")
# A logger with a level is left as it is by the package, so its records reach `caplog`.
logging.getLogger("imaginefsl_jax").setLevel(logging.INFO)


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))  # Downloads stay where they are.
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    return tiny.write_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """train/val/test folders with 6, 2 and 5 pictures of four colours. Tests do not change it."""
    return tiny.write_splits(tmp_path_factory.mktemp("colours"))


def _arguments(name, workdir, overrides):
    settings = [f"--config.{key.replace('__', '.')}={value}" for key, value in overrides.items()]
    return [f"--config={name}", f"--workdir={workdir}", *settings]


@pytest.fixture(scope="session")
def run_job():
    """Runs a job through the command line and returns its results. `data__root=` stands for `data.root`."""

    def run(name, workdir, **overrides):
        assert cli.main(_arguments(name, workdir, overrides)) == 0
        return json.loads((Path(workdir) / "results.json").read_text())

    return run


@pytest.fixture
def refusal(capsys, tmp_path):
    """Runs a job that must fail, and returns its message."""

    def run(name, workdir=tmp_path / "refused", **overrides):
        capsys.readouterr()
        assert cli.main(_arguments(name, workdir, overrides)) == 1
        return capsys.readouterr().err

    return run
