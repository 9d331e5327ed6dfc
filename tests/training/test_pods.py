"""Two real processes of two devices each, and eight simulated devices, against one device."""

import csv
import json
import shutil

import numpy as np
import pytest
from training import faults, processes, toy
from training.processes import command

from imaginefsl_jax import cli
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.training.metrics import read_metrics

FINE_TUNING = {"steps": 20, "batch_size": 8, "learning_rate": 1e-2, "adapter.depth": 1, "augment": False}
OFDB = {"network.image_size": 16, "network.patch": 8, "network.width": 16, "network.depth": 1, "precision": "float32"}
OFDB |= {"steps": 6, "batch_size": 8, "log_every": 1, "augment.magnitude": 0, "augment.erasing": 0}
OFDB |= {"augment.mixup": 0, "augment.cutmix": 0}


def losses(workdir):
    return {row["step"]: row["loss"] for row in read_metrics(workdir)}


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def assert_same_training(workdir, reference, tolerance=1e-4):
    assert [row["step"] for row in read_metrics(workdir)] == list(losses(reference))
    assert losses(workdir) == pytest.approx(losses(reference), rel=tolerance)
    ours, theirs = load_model(workdir).arrays, load_model(reference).arrays
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=tolerance, err_msg=name)


@pytest.fixture(scope="module")
def other_jobs(tiny_clip, colours):
    """From a folder for the workdirs, and a model, the commands besides homdino."""

    def commands(folder, model):
        data = {"clip": tiny_clip, "data.root": colours}
        settings = {
            "instant": data | {"data.shots": 4},
            "finetune": data | FINE_TUNING,
            "evaluate": {"model": model, "data.root": colours},
            "predict": {"model": model, "images": colours / "test"},
            "ofdb_pretrain": OFDB | {"data.root": colours},
        }
        return {name: command(name, folder / name, values) for name, values in settings.items()}

    return commands


@pytest.fixture(scope="module")
def alone(other_jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert not any(map(cli.main, other_jobs(folder, folder / "instant").values()))
    return folder


@pytest.fixture(scope="module")
def on_two_hosts(pretraining, pretrained, other_jobs, alone, tmp_path_factory):
    """Each host has a disk of its own, as on a TPU pod. Gives the leader's, each command's statuses and the output."""
    disks = tmp_path_factory.mktemp("pod")
    own = disks / "HOST"
    begun = shutil.copytree(pretrained, disks / "0" / "begun alone")
    shutil.rmtree(begun / "checkpoints" / "12")
    shutil.rmtree(begun / "model")
    (begun / "results.json").unlink()
    commands = {
        "homdino": command("homdino", own / "homdino", pretraining),
        "finished": command("homdino", own / "homdino", pretraining),
        "stopped": command("homdino", own / "stopped", pretraining | {"checkpoint_every": 100}),
        "begun alone": command("homdino", own / "begun alone", pretraining),
        "other settings": command("homdino", own / "homdino", pretraining | {"seed": 5}),
        "odd batch": command("homdino", own / "odd", pretraining | {"batch_size": 6}),
        "hosts differ": command("homdino", own / "differ", pretraining | {"seed": "HOST"}),
    } | other_jobs(own, alone / "instant")
    plan = [(words, 3 if name == "stopped" else None) for name, words in commands.items()]
    children = processes.pod(faults.commands_with_sigterm, *plan, devices=2)
    statuses = dict(zip(commands, zip(*(child.result() for child in children), strict=True), strict=True))
    return disks / "0", statuses, [child.output() for child in children]


def test_two_hosts_pretrain_as_one_does(on_two_hosts, pretrained):
    disk, statuses, _ = on_two_hosts
    assert statuses["homdino"] == statuses["finished"] == (0, 0)
    assert_same_training(disk / "homdino", pretrained)


def test_only_the_leader_writes_and_reports(on_two_hosts):
    disk, _, (leader, other) = on_two_hosts
    assert not [path for path in disk.with_name("1").rglob("*") if path.is_file()]
    assert "Workdir:" in leader and "Accuracy" in leader and "Workdir:" not in other and "Accuracy" not in other


def test_sigterm_on_one_host_stops_both_and_one_process_resumes(on_two_hosts, pretraining, pretrained):
    disk, statuses, _ = on_two_hosts
    assert statuses["stopped"] == (130, 130)
    assert [path.name for path in (disk / "stopped" / "checkpoints").iterdir()] == ["10"]
    assert cli.main(command("homdino", disk / "stopped", pretraining)) == 0
    assert_same_training(disk / "stopped", pretrained)


def test_two_hosts_resume_the_run_of_one(on_two_hosts, pretrained):
    disk, statuses, (leader, _) = on_two_hosts
    assert statuses["begun alone"] == (0, 0) and "Resuming after step 8" in leader
    assert_same_training(disk / "begun alone", pretrained)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("other settings", "holds a run with other settings"),
        ("odd batch", "Use 8"),
        ("hosts differ", "hosts differ in"),
    ],
)
def test_every_host_hears_a_refusal(case, message, on_two_hosts):
    _, statuses, outputs = on_two_hosts
    assert statuses[case] == (1, 1) and all(message in output for output in outputs)


@pytest.mark.parametrize("job", ["instant", "finetune", "evaluate"])
def test_two_hosts_fit_and_score_as_one_does(job, on_two_hosts, alone):
    disk, statuses, outputs = on_two_hosts
    assert statuses[job] == (0, 0), outputs
    for key in ("accuracy", "zero_shot_accuracy", "num_test"):
        assert results(disk / job)[key] == results(alone / job)[key]
    # The default precision may be bfloat16.
    assert losses(disk / job) == pytest.approx(losses(alone / job), abs=0.02)


def test_two_hosts_predict_as_one_does(on_two_hosts, alone):
    disk, statuses, outputs = on_two_hosts
    assert statuses["predict"] == (0, 0), outputs
    ours, theirs = (list(csv.reader((f / "predict/predictions.csv").read_text().splitlines())) for f in (disk, alone))
    assert len(ours) == 21 and [row[:2] for row in ours] == [row[:2] for row in theirs]
    assert [float(row[2]) for row in ours[1:]] == pytest.approx([float(row[2]) for row in theirs[1:]], abs=0.02)


def test_two_hosts_train_ofdb_as_one_does(on_two_hosts, alone):
    disk, statuses, outputs = on_two_hosts
    assert statuses["ofdb_pretrain"] == (0, 0), outputs
    assert_same_training(disk / "ofdb_pretrain", alone / "ofdb_pretrain")


def test_a_host_that_fails_alone_ends_the_other(tmp_path):
    children = processes.pod(faults.train_while_one_host_fails, tmp_path)
    for child in children:
        child.process.join(120)
    assert all(child.process.exitcode for child in children), [child.output() for child in children]
    assert toy.train(tmp_path).arrays["kernel"].any() and list(losses(tmp_path)) == list(range(1, toy.STEPS + 1))


def test_a_full_disk_on_the_leader_is_reported_by_both_hosts(tmp_path):
    for child in processes.pod(faults.train_while_the_disk_fills, tmp_path, 12):
        assert "older ones are intact" in child.result()


def test_eight_devices_train_as_one_does_and_one_resumes_their_run(pretraining, pretrained, tmp_path):
    plan = [(command("homdino", tmp_path / name, pretraining), step) for name, step in (("whole", None), ("half", 6))]
    assert processes.Child(faults.commands_with_sigterm, *plan, devices=8).result() == [0, 130]
    assert_same_training(tmp_path / "whole", pretrained)
    assert cli.main(plan[1][0]) == 0
    assert_same_training(tmp_path / "half", pretrained)


def test_hosts_with_unequal_free_memory_agree_on_their_chunks():
    assert [child.result() for child in processes.pod(faults.count_chunks_while_one_host_is_fuller)] == [[8, 8]] * 2
