"""Workdirs that release 0.1.0 wrote open, report and resume. Never regenerate a fixture here: add the next."""

import dataclasses
import json
import shutil
from pathlib import Path

import golden
import numpy as np
import pytest

from imaginefsl_jax import UserError, jobs
from imaginefsl_jax.config import DEFAULT_CLIP, load_config
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.training.metrics import read_metrics
from imaginefsl_jax.workflows.workdir import open_run

SETTINGS = {"clip": "clip", "data.root": "photos", "precision": "float32"}
TRAINING = {"steps": 6, "batch_size": 4, "adapter.depth": 1, "augment": False, "learning_rate": 1e-2, "log_every": 1}


@pytest.fixture(autouse=True)
def project(tiny_clip, tmp_path, monkeypatch):
    shutil.copytree(golden.FIXTURES / "format_1/workdirs", tmp_path / "project", copy_function=shutil.copy)
    shutil.copytree(tiny_clip, tmp_path / "project/clip")
    monkeypatch.chdir(tmp_path / "project")


def workdir_of(name):
    (workdir,) = Path("runs").resolve().glob(f"{name}-*")
    return workdir


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("named", [False, True])
def test_a_finished_run_is_reported(named):
    workdir = workdir_of("instant")
    expected = read(workdir / "results.json") | {"workdir": str(workdir)}
    for _ in range(2):
        assert jobs.run("instant", SETTINGS, workdir if named else None) == expected
    assert read(workdir / "config.json")["format_version"] == 2 and workdir_of("instant") == workdir


def test_an_interrupted_run_ends_as_it_would_have():
    workdir = workdir_of("finetune")
    assert jobs.run("finetune", SETTINGS | TRAINING)["workdir"] == str(workdir)
    losses = [row["loss"] for row in read_metrics(workdir)]
    np.testing.assert_allclose(losses, read("uninterrupted_losses.json"), rtol=1e-3)


def test_an_interrupted_pretraining_ends_as_it_would_have(caplog):
    workdir = workdir_of("homdino")
    training = {key: value for key, value in TRAINING.items() if key != "augment"}
    heads = {"heads.hidden": 8, "heads.bottleneck": 4, "heads.prototypes": 8}
    assert jobs.run("homdino", SETTINGS | training | heads)["workdir"] == str(workdir)
    losses = [row["loss"] for row in read_metrics(workdir)]
    assert "Resuming after step 3" in caplog.text
    np.testing.assert_allclose(losses, read("uninterrupted_homdino_losses.json"), rtol=1e-3)


def test_a_pack_is_reported_and_read():
    assert jobs.run("pack", {"data.root": "photos"}, "packed")["seconds"] == read("packed/results.json")["seconds"]
    assert read("packed/config.json")["began_in_format_1"]
    packed, photos = open_dataset("packed").train, open_dataset("photos").train
    assert (packed.ids, packed.classes) == (photos.ids, photos.classes)
    for index in range(len(photos)):
        np.testing.assert_array_equal(packed.image(index), photos.image(index))


def test_a_lost_model_is_made_again_and_a_damaged_one_is_refused():
    workdir = workdir_of("instant")
    (workdir / "model/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="replaced or damaged"):
        jobs.run("instant", SETTINGS, workdir)
    shutil.rmtree(workdir / "model")
    assert jobs.run("instant", SETTINGS, workdir)["num_train"] == 9 and (workdir / "model/model.json").exists()


@dataclasses.dataclass
class Files:
    old: str
    new: str = "new"

    def fingerprint(self):
        return self.new

    def format_1_fingerprint(self):
        return self.old


def reopened(settings=SETTINGS, workdir=None, refreshes=False, **changed):
    """Opens the `instant` run as a release does whose fingerprints have all changed, and which has another input."""
    old = read(golden.FIXTURES / "format_1/workdirs/runs" / workdir_of("instant").name / "config.json")["inputs"]
    inputs = {key: [None, *map(Files, value.split())] for key, value in old.items()} | {"towers": "new"} | changed
    with open_run(load_config("instant", settings), workdir, inputs, refreshes=refreshes) as run:
        return run


def test_old_fingerprints_are_compared_once_and_new_ones_after_that():
    workdir = workdir_of("instant")
    old = read(workdir / "config.json")["inputs"]["clip"]
    with pytest.raises(UserError, match="the contents of clip"):
        reopened(workdir=workdir, clip=Files("other"))
    for run in (reopened(), reopened()):
        assert run.path == workdir and run.results and run.began_in_format_1
    with pytest.raises(UserError, match="the contents of clip"):
        reopened(workdir=workdir, clip=Files(old, "changed"))
    run = reopened(workdir=workdir, refreshes=True, clip=Files(old, "changed"))
    assert not (run.results or run.began_in_format_1 or (workdir / "report.html").exists())


@pytest.mark.parametrize("setting", [{"towers": "dino"}, {"framing": "whole"}, {"data.unlabelled": "more"}])
def test_a_new_setting_that_is_set_never_gets_the_old_result(setting):
    with pytest.raises(UserError, match=f"{next(iter(setting))} \\(was None"):
        reopened(SETTINGS | setting, workdir_of("instant"))
    assert reopened(SETTINGS | setting).results is None


def test_the_automatic_clip_is_the_old_default():
    path = workdir_of("instant") / "config.json"
    record = read(path)
    with pytest.raises(UserError, match=r"clip \(was 'clip', now ''"):
        reopened(SETTINGS | {"clip": ""}, path.parent)
    record["settings"]["clip"] = DEFAULT_CLIP
    path.write_text(json.dumps(record))
    assert all(reopened(SETTINGS | {"clip": clip}).results for clip in ("", DEFAULT_CLIP, ""))


def test_old_predictions_are_made_again_and_the_users_files_stay():
    config = load_config("predict")
    Path("out").mkdir()
    record = {"format_version": 1, "settings": config.to_dict(), "inputs": {}}
    texts = {"config.json": json.dumps(record), "results.json": '{"seconds": 1}', "predictions.csv": "old"}
    for name, text in (texts | {"held_out.csv": "mine"}).items():
        Path("out", name).write_text(text)
    with open_run(config, "out", {"images": "new"}, refreshes=True) as run:
        assert run.results is None
        write_atomic(run.path / "predictions.csv", "new")
        with pytest.raises(UserError, match="already holds held_out.csv"):
            write_atomic(run.path / "held_out.csv", "new")
