"""The bank of tokens, on a tiny CLIP and four colours."""

import itertools
import shutil

import jax
import numpy as np
import pytest
import tiny
from training import processes

from benchmarks.capture import built_training
from imaginefsl_jax import UserError, cli, jobs
from imaginefsl_jax.config import load_config
from imaginefsl_jax.methods import token_bank
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.training.metrics import read_metrics


@pytest.fixture(scope="module")
def settings(tiny_clip, colours):
    """A pass over the 24 pictures takes 3 steps, and a round 9."""
    training = {"steps": 20, "batch_size": 8, "learning_rate": 1e-2, "adapter.depth": 1, "augment": False}
    return {"clip": tiny_clip, "data.root": str(colours), "precision": "float32", **training}


@pytest.fixture(scope="module")
def banked(settings):
    return settings | {"bank.batches": 3, "bank.uses": 3, "checkpoint_every": 7, "log_every": 1}


@pytest.fixture(scope="module")
def finished(banked, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("bank")
    return workdir, jobs.run("finetune_bank", banked, workdir)


def taken(training, count, first=0, rows=slice(0, 8)):
    """Each array has the axes [step, row, ...]."""
    batches = list(itertools.islice(training.batches(first, rows), count))
    return {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}


def test_a_round_encodes_the_usual_batches_and_then_uses_each_example_again(settings, banked, tmp_path):
    generated = {"data.synthetic": str(tiny.write_classes(tmp_path, 3, seed=7))}
    usual, bank = built_training("finetune", settings | generated), built_training("finetune_bank", banked | generated)
    plain, ours = taken(usual, 6), taken(bank, 18)
    fresh = [0, 1, 2, 9, 10, 11]
    tokens = jax.jit(jax.vmap(usual.methods[0].classifier.tower.__call__))(plain["image"])
    np.testing.assert_allclose(ours["tokens"][fresh], tokens, rtol=1e-3, atol=1e-4)
    assert (ours["label"][fresh] == plain["label"]).all() and (ours["weight"] == plain["weight"][0]).all()

    # Sorted within each use of the bank, a row's examples are the same again, and keep their labels.
    examples = (ours["tokens"].astype(float).sum((2, 3)) + 1j * ours["label"]).reshape(2, 3, 3, 8)
    assert (np.sort(examples, axis=2) == np.sort(examples[:, :1], axis=2)).all()
    assert len({use.tobytes() for use in examples.reshape(6, -1)}) == 6


def test_augmented_batches_are_the_same_from_any_step(banked):
    training = built_training("finetune_bank", banked | {"augment": True, "smallest_crop": 1.0})
    whole = taken(training, 14)["tokens"]
    for first in (2, 5, 9, 13):
        np.testing.assert_array_equal(taken(training, 14 - first, first)["tokens"], whole[first:])
    assert len(np.unique(whole[[0, 1, 2, 9, 10, 11]].reshape(48, -1), axis=0)) > 40  # of 24 pictures


def test_a_step_sees_the_summary_and_a_share_of_the_patches(banked):
    (method,) = built_training("finetune_bank", banked).methods
    tokens = np.broadcast_to(np.arange(17.0)[:, None], (8, 17, 2))
    keys = jax.random.split(jax.random.key(0), 8)
    seen = np.asarray(method.augment({"tokens": tokens, "keys": keys}, keys[0])["tokens"])[..., 0].tolist()
    assert all(row[0] == 0 and len(set(row)) == len(row) == 9 for row in seen)
    assert len(set(map(frozenset, seen))) == 8


def test_the_bank_is_bounded_and_leaves_no_picture_unseen(banked, monkeypatch):
    monkeypatch.setattr(token_bank, "_MOST_BYTES", 8 * 17 * 16 * 2)  # one batch
    training = built_training("finetune_bank", banked | {"steps": 7, "bank.uses": 8})
    assert (training.batches.__self__.size, training.batches.__self__.uses) == (1, 2)
    assert np.bincount(taken(training, 6)["label"].ravel()).tolist() == [12] * 4


def test_it_learns_and_resumes_exactly(finished, banked, tmp_path):
    workdir, results = finished
    assert results["accuracy"] >= 90 and load_model(workdir).kind == "finetune"
    begun = shutil.copytree(workdir, tmp_path / "begun")
    shutil.rmtree(begun / "checkpoints" / "20")
    shutil.rmtree(begun / "model")
    assert [path.name for path in (begun / "checkpoints").iterdir()] == ["14"]
    jobs.run("finetune_bank", banked, begun)
    assert load_model(begun).fingerprint() == load_model(workdir).fingerprint()


def test_a_trial_in_a_search_equals_that_trial_alone(finished, banked, tmp_path):
    grid = {"search.enabled": True, "search.learning_rate": "1e-6,1e-2", "search.epochs": "1"}
    assert len(jobs.run("finetune_bank", banked | grid, tmp_path)["trials"]) == 2
    assert load_model(tmp_path).fingerprint() == load_model(finished[0]).fingerprint()


def test_two_hosts_of_two_devices_train_as_one_device_does(finished, banked, tmp_path):
    words = processes.command("finetune_bank", tmp_path / "HOST", banked)
    assert [child.result() for child in processes.pod(processes.run_commands, words, devices=2)] == [[0], [0]]
    ours, theirs = ([row["loss"] for row in read_metrics(folder)] for folder in (tmp_path / "0", finished[0]))
    np.testing.assert_allclose(ours, theirs, rtol=1e-2, atol=1e-3)


def test_a_tower_that_trains_has_no_bank(settings, tmp_path):
    assert cli.main(processes.command("finetune_lora", tmp_path, settings | {"bank.uses": 2})) == 1
    config = load_config("finetune_lora", settings)
    config.bank = load_config("finetune_bank").bank
    with pytest.raises(UserError, match="cannot use a bank"):
        jobs.run(config, workdir=tmp_path)
