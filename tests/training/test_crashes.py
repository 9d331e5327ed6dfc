"""Real runs, killed at random moments. IMAGINEFSL_KILLS=20 asks for more kills than the usual three."""

import os
import random
import time

import pytest
from training import faults, processes
from training.processes import command

from imaginefsl_jax import cli, jobs
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.training.metrics import read_metrics

KILLS = int(os.environ.get("IMAGINEFSL_KILLS", "3"))


def wait_for(condition, child):
    while child.process.is_alive() and not condition():
        time.sleep(0.002)


def test_kills_end_in_exactly_the_uninterrupted_weights(pretraining, pretrained, tmp_path):
    settings, workdir, rng = pretraining | {"checkpoint_every": 2}, tmp_path / "run", random.Random(0)
    if settings["steps"] < 4 * KILLS:
        settings["steps"], pretrained = 8 * KILLS, tmp_path / "straight"
        jobs.run("homdino", settings, pretrained)
    words = command("homdino", workdir, settings)

    def unfinished_saves():
        return set(workdir.glob("checkpoints/*tmp*"))

    def logged():
        return len(read_metrics(workdir))

    during_saves = 0
    for kill in range(KILLS):
        earlier, target = unfinished_saves(), logged() + rng.randint(1, 2)
        child = processes.Child(processes.run_commands, words)
        if kill % 5 == 4:  # While it starts, or restores.
            time.sleep(rng.uniform(0, 1.5))
        else:
            wait_for(lambda target=target: logged() >= target, child)
            if kill % 2 == 0:
                wait_for(unfinished_saves, child)
            time.sleep(rng.uniform(0, 0.1 if kill % 2 else 0.01))
        child.process.kill()
        child.process.join()
        assert child.process.exitcode in (-9, 0) and "Error" not in child.output(), child.output()
        during_saves += bool(unfinished_saves() - earlier)
        print(f"Kill {kill + 1}: status {child.process.exitcode}, step {logged()}, {during_saves} during saves so far")

    assert cli.main(words) == 0
    assert load_model(workdir).fingerprint() == load_model(pretrained).fingerprint()
    assert (workdir / "metrics.jsonl").read_text() == (pretrained / "metrics.jsonl").read_text()
    assert not unfinished_saves() and not list(workdir.rglob("*.partial"))


def test_a_search_in_groups_resumes_to_the_same_winner(tiny_clip, colours, tmp_path, monkeypatch):
    monkeypatch.setattr("imaginefsl_jax.methods.search_trials._TRIALS_AT_ONCE", 2)
    settings = {"clip": tiny_clip, "data.root": colours, "steps": 20, "batch_size": 8, "adapter.depth": 1}
    settings |= {"augment": False, "search.enabled": True, "search.learning_rate": "1e-6,1e-2", "search.epochs": "1,2"}
    straight = jobs.run("finetune", settings, tmp_path / "straight")
    for step in (7, 13):  # The first group has 10 steps, so the second signal finds it finished.
        with faults.signal_during_step(step), pytest.raises(KeyboardInterrupt):
            jobs.run("finetune", settings, tmp_path / "run")
    assert jobs.run("finetune", settings, tmp_path / "run")["trials"] == straight["trials"]
    assert load_model(tmp_path / "run").fingerprint() == load_model(tmp_path / "straight").fingerprint()
    assert read_metrics(tmp_path / "run") == read_metrics(tmp_path / "straight")
