"""Signals, non-finite steps and resuming, on a toy method."""

import signal
import struct

import numpy as np
import pytest
from etils import epath
from tensorboardX.proto import event_pb2
from training import faults, toy

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.training.checkpoints import checkpoint_model
from imaginefsl_jax.training.metrics import read_metrics


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    workdir = epath.Path(tmp_path_factory.mktemp("straight"))
    return workdir, toy.train(workdir)


def saved_steps(workdir):
    return sorted(int(folder.name) for folder in (workdir / "checkpoints").iterdir())


def test_a_run_lists_what_it_trains_and_keeps_two_checkpoints(straight):
    workdir, model = straight
    listed = (workdir / "parameters.txt").read_text()
    assert "kernel" in listed and "4,096" in listed and "average" not in listed
    assert saved_steps(workdir) == [8, 12] and checkpoint_model(workdir).fingerprint() == model.fingerprint()


@pytest.mark.parametrize("which", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("step", [1, 6, toy.STEPS])
def test_a_signal_saves_its_step_and_the_run_goes_on_from_there(which, step, straight, tmp_path):
    handler = signal.getsignal(which)
    with faults.signal_during_step(step, which), pytest.raises(KeyboardInterrupt):
        toy.train(tmp_path)
    assert saved_steps(tmp_path)[-1] == step and signal.getsignal(which) == handler
    assert toy.train(tmp_path).fingerprint() == straight[1].fingerprint()
    assert read_metrics(tmp_path) == read_metrics(straight[0])


def test_a_second_ctrl_c_does_not_wait_for_the_step(tmp_path):
    twice = faults.during_step(6, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with twice, pytest.raises(KeyboardInterrupt):
        toy.train(tmp_path)
    assert saved_steps(tmp_path) == [4]


def tensorboard_steps(workdir):
    """The steps that TensorBoard shows: it reads the files in order, and a restart drops the steps from its own on."""
    steps = []
    for path in sorted((workdir / "tensorboard").iterdir()):
        records = path.read_bytes()
        while records:
            (length,) = struct.unpack("<Q", records[:8])
            event, records = event_pb2.Event.FromString(records[12 : 12 + length]), records[16 + length :]
            if event.session_log.status == event_pb2.SessionLog.START:
                steps = [step for step in steps if step < event.step]
            steps += [event.step for value in event.summary.value if value.tag == "loss"]
    return steps


def test_steps_after_the_checkpoint_and_a_torn_line_are_logged_afresh(straight, tmp_path):
    with faults.during_step(8, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        toy.train(tmp_path)
    assert read_metrics(tmp_path)[-1]["step"] > saved_steps(tmp_path)[-1]
    with (tmp_path / "metrics.jsonl").open("a") as stream:
        stream.write('\0\0\0\n{"step": 7, "lo')
    toy.train(tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == (straight[0] / "metrics.jsonl").read_text()
    assert tensorboard_steps(tmp_path) == list(range(1, toy.STEPS + 1))


def test_a_full_disk_under_the_event_file_is_an_error_and_not_a_hang(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    fill = faults.during_step(6, lambda: monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.write", full))
    with fill, pytest.raises(OSError, match="No space"):
        toy.train(tmp_path)
    assert saved_steps(tmp_path) == [4]


@pytest.mark.parametrize("fault", ["bad_loss", "bad_gradient"])
def test_a_step_that_is_not_finite_changes_nothing(fault, tmp_path):
    toy.train(tmp_path, **{fault: (9, 10, 11, 12)})
    before, after = (checkpoint_model(tmp_path / "checkpoints" / step) for step in ("8", "12"))
    assert before.fingerprint() == after.fingerprint() and np.isfinite(after.arrays["kernel"]).all()
    last = read_metrics(tmp_path)[-1]
    assert (last["skipped"], last["gradient_norm"], last["loss"] is None) == (4, None, fault == "bad_loss")


def test_training_goes_on_after_steps_that_are_not_finite(tmp_path):
    model = toy.train(tmp_path, bad_loss=(2, 3, 4), bad_gradient=(6, 7, 8))
    assert [row["skipped"] for row in read_metrics(tmp_path)] == [0, 1, 2, 3, 0, 1, 2, 3, 0, 0, 0, 0]
    assert all(np.isfinite(array).all() for array in model.arrays.values())


def test_a_loss_that_stays_non_finite_stops_the_run_and_names_the_step(tmp_path):
    for _ in ("first call", "resumed"):
        with pytest.raises(UserError, match="not been finite since step 3;"):
            toy.train(tmp_path, bad_loss=range(3, 99))
        assert np.isfinite(checkpoint_model(tmp_path).arrays["kernel"]).all()


@pytest.mark.parametrize("step", [3, 6, 9])
def test_a_search_resumes_without_the_trials_that_it_dropped(step, straight, tmp_path):
    def search():
        rates = {"rate=nan": np.nan, "rate=0.5": 0.5, "rate=0.01": 0.01}
        methods = {name: toy.Regression(rate) for name, rate in rates.items()}
        return toy.train_trials(tmp_path, methods, reviews={6: lambda live: set(live) - {"rate=0.5"}})

    with faults.signal_during_step(step), pytest.raises(KeyboardInterrupt):
        search()
    assert {name: model.fingerprint() for name, model in search().items()} == {"rate=0.01": straight[1].fingerprint()}
    assert [row["step"] for row in read_metrics(tmp_path) if "loss/rate=0.5" in row] == [1, 2, 3, 4, 5, 6]
