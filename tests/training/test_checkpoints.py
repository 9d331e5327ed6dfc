"""A damaged checkpoint or a full disk loses nothing older."""

import contextlib
import shutil
import threading

import jax
import numpy as np
import pytest
from etils import epath
from training import faults, processes, toy

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import About, StoredModel
from imaginefsl_jax.training import checkpoints
from imaginefsl_jax.training.checkpoints import Checkpoints, checkpoint_model


def tree(step):
    # Random numbers do not compress, so a changed byte in their file is a changed weight.
    return {"kernel": np.random.default_rng(step).integers(2**32, size=2000, dtype=np.uint32), "count": np.int32(step)}


def opened(workdir):
    return contextlib.closing(Checkpoints(epath.Path(workdir)))


def save(store, step):
    store.save(step, tree(step), StoredModel("toy", About(), {"step": step}, {"kernel": tree(step)["kernel"]}))


@pytest.fixture(scope="module")
def two_saved(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("saved")
    with opened(workdir) as store:
        save(store, 1)
        save(store, 2)
    return workdir


def test_training_goes_on_while_a_checkpoint_is_summed_and_written(tmp_path, monkeypatch):
    trained_on, checksum = threading.Event(), checkpoints._checksum

    def late_checksum(*arguments):
        assert trained_on.wait(20), "save() waited for the checksum."
        return checksum(*arguments)

    monkeypatch.setattr(checkpoints, "_checksum", late_checksum)
    state = jax.tree.map(lambda array: jax.numpy.asarray(array) + 0, tree(1))
    with opened(tmp_path) as store:
        store.save(1, state, StoredModel("toy", About(), {}, {"kernel": jax.device_get(state["kernel"])}))
        jax.block_until_ready(jax.jit(lambda state: jax.tree.map(jax.numpy.invert, state), donate_argnums=0)(state))
        trained_on.set()
        store.wait()
        np.testing.assert_equal(store.restore(tree(0)), (1, tree(1)))
    np.testing.assert_array_equal(checkpoint_model(tmp_path).arrays["kernel"], tree(1)["kernel"])


def flip(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 3] ^= 1
    path.write_bytes(contents)


DAMAGE = {"flipped": flip, "emptied": lambda path: path.write_bytes(b""), "missing": lambda path: path.unlink()}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_file_gives_a_sound_checkpoint(damage, two_saved, tmp_path):
    files = [path.relative_to(two_saved) for path in sorted(two_saved.glob("checkpoints/2/**/*")) if path.is_file()]
    restored_steps = []
    for number, file in enumerate(files):
        workdir = shutil.copytree(two_saved, tmp_path / str(number))
        DAMAGE[damage](workdir / file)
        with opened(workdir) as store:
            step, restored = store.restore(tree(0))
        np.testing.assert_equal(restored, tree(step), str(file))
        restored_steps.append(step)
    # Some files are not needed for reading.
    assert 0 not in restored_steps and restored_steps.count(1) >= 3


def damage_weights(folder):
    flip(max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size))


def test_a_damaged_checkpoint_is_named_passed_over_and_replaced(two_saved, tmp_path, caplog):
    workdir = shutil.copytree(two_saved, tmp_path / "run")
    damage_weights(workdir / "checkpoints" / "2")
    assert checkpoint_model(workdir).settings == {"step": 1} and "checkpoints/2 cannot be read" in caplog.text
    with opened(workdir) as store:
        assert store.restore(tree(0))[0] == 1
        save(store, 2)
    assert checkpoint_model(workdir).settings == {"step": 2}


def test_checkpoints_that_cannot_be_used_are_refused_and_kept(two_saved, tmp_path, monkeypatch):
    workdir = shutil.copytree(two_saved, tmp_path / "run")

    def refusal(like):
        with opened(workdir) as store, pytest.raises(UserError) as refused:
            store.restore(like)
        assert sorted(path.name for path in (workdir / "checkpoints").iterdir()) == ["1", "2"]
        return str(refused.value)

    assert "of another model" in refusal({"kernel": np.zeros(3)})
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 0)
        assert "newer release" in refusal(tree(0))
    for step in "12":
        damage_weights(workdir / "checkpoints" / step)
    assert "No checkpoint in" in refusal(tree(0))


def test_a_failure_among_many_arrays_prints_no_traceback(tmp_path):
    child = processes.Child(faults.fail_to_read_and_write_many_arrays, tmp_path)
    assert "older ones are intact" in child.result() and "cannot be read" in child.output()
    assert "Traceback" not in child.output() and "Event loop" not in child.output()


def test_a_full_disk_keeps_the_older_checkpoints(tmp_path):
    child = processes.Child(faults.train_while_the_disk_fills, tmp_path / "run", 12)
    assert "older ones are intact" in child.result() and "ERROR" not in child.output()
    assert "Event loop" not in child.output()
    assert checkpoint_model(tmp_path / "run" / "checkpoints" / "4") is not None
    assert toy.train(tmp_path / "run").fingerprint() == toy.train(tmp_path / "straight").fingerprint()
    assert sorted(path.name for path in (tmp_path / "run" / "checkpoints").iterdir()) == ["12", "8"]
