"""A workdir's lock, and the settings and batch size that it remembers."""

import jax
import pytest
from training import conftest, faults, processes

from imaginefsl_jax import cli, jobs
from imaginefsl_jax.config import load_config, settings
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.workflows.workdir import open_run

pretraining, pretrained = conftest.pretraining, conftest.pretrained


def test_a_second_run_is_refused_and_the_first_is_unharmed(pretraining, pretrained, tmp_path):
    words, second = processes.command("homdino", tmp_path, pretraining), []

    def start_another():
        child = processes.Child(processes.run_commands, words)
        second.extend([*child.result(), child.output()])

    with faults.during_step(5, start_another):
        assert cli.main(words) == 0
    assert second[0] == 1 and "Another run is using" in second[1] and "Traceback" not in second[1]
    assert load_model(tmp_path).fingerprint() == load_model(pretrained).fingerprint()


@pytest.fixture
def batch_on(monkeypatch, tmp_path):
    def batch_size(devices, requested=None):
        monkeypatch.setattr(jax, "device_count", lambda: devices)
        with open_run(settings("toy", name="toy", batch_size=requested or 0), tmp_path) as run:
            return run.batch_size(requested, 200)

    return batch_size


def test_a_run_keeps_the_batch_that_it_began_with(batch_on):
    assert [batch_on(devices) for devices in (32, 1, 8)] == [192, 192, 192]
    with pytest.raises(UserError, match="began with a batch of 192.*devices that divides 192"):
        batch_on(5)
    assert batch_on(64) == 192


def test_a_refused_batch_leaves_the_workdir_to_the_corrected_command(batch_on):
    with pytest.raises(UserError, match="Use 192, or leave batch_size unset"):
        batch_on(32, 200)
    assert batch_on(32, 192) == 192


def test_a_rounded_batch_keeps_the_epochs_and_scales_the_rate(pretraining, tmp_path, monkeypatch):
    def stop(method, *rest):
        raise InterruptedError(method.recipe)

    monkeypatch.setattr(jax, "device_count", lambda: 32)
    monkeypatch.setattr("imaginefsl_jax.workflows.pretrain_adapter.train", stop)
    defaults = {key: value for key, value in pretraining.items() if key not in ("steps", "batch_size", "learning_rate")}
    with pytest.raises(InterruptedError) as stopped:
        jobs.run("homdino", defaults | {"epochs": 1600}, tmp_path)
    (recipe,) = stopped.value.args
    assert (recipe.steps, recipe.learning_rate[0]) == (1600 * 12 // 192, pytest.approx(1e-4 * 192 / 1024))


def test_only_a_crashs_own_leftovers_are_removed(tmp_path):
    ours, theirs = tmp_path / f".{'0a' * 16}.partial", tmp_path / ".thesis.partial"
    ours.touch()
    theirs.touch()
    with open_run(settings("toy", name="toy"), tmp_path):
        assert theirs.exists() and not ours.exists()


@pytest.mark.parametrize("pair", [("homdino", "ablations/base_set_size"), ("ablations/base_set_size", "homdino")])
def test_a_config_that_only_adds_keys_is_another_run(pair, tmp_path):
    first, second = map(load_config, pair)
    with open_run(first, tmp_path) as run:
        run.finish({})
    with pytest.raises(UserError, match=r"data.shots \(was"), open_run(second, tmp_path):
        pass
    first.added_by_a_later_release = True
    with open_run(first, tmp_path) as run:
        assert run.results is not None
