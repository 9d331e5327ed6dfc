"""A run never replaces or deletes a file that it did not write, and never reports what is no longer there."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from imaginefsl_jax.config import settings
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.models.model_store import About, StoredModel, load_model, save_model
from imaginefsl_jax.workflows.workdir import open_run


def model(text):
    return StoredModel("toy", About(), {"from": text}, {"kernel": np.ones(3, np.float32)})


def job(workdir, pictures="a", rate=1, outputs=("table.csv", "sorted/cat/1.jpg"), refreshes=False, root=""):
    """Returns whether it did the work."""
    config = settings("toy", rate=rate, data={"root": str(root)})
    with open_run(config, workdir, {"data.root": pictures}, refreshes=refreshes) as run:
        if run.results is not None:
            assert run.results["from"] == pictures == load_model(workdir).settings["from"]
            return False
        for name in outputs:
            write_atomic(run.path / name, pictures)
        run.save_model(model(pictures))
        run.finish({"from": pictures})
        return True


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("refreshes", [False, True])
@pytest.mark.parametrize("name", ["table.csv", "sorted/cat/1.jpg", "results.json", "config.json", "model/model.json"])
def test_a_users_file_survives_every_try(name, refreshes, tmp_path):
    theirs = put(tmp_path / name)
    for pictures in "aab":
        with pytest.raises(UserError, match=name.partition("/")[0]):
            job(tmp_path, pictures, refreshes=refreshes)
        assert theirs.read_text() == "mine"
    shutil.rmtree(tmp_path / name.partition("/")[0]) if "/" in name else theirs.unlink()
    assert job(tmp_path, "b", refreshes=refreshes)


def test_unrelated_files_stay_whenever_they_came(tmp_path):
    theirs = [put(tmp_path / "notes.txt"), put(tmp_path / "old/1.jpg")]
    assert job(tmp_path, outputs=["table.csv"], refreshes=True)
    theirs += [put(tmp_path / "later.csv"), put(tmp_path / "model/card.md")]
    assert job(tmp_path, "b", outputs=[], refreshes=True) and not (tmp_path / "table.csv").exists()
    with pytest.raises(UserError, match="already holds later.csv"):
        job(tmp_path, "c", outputs=["later.csv"], refreshes=True)
    assert {path.read_text() for path in theirs} == {"mine"}


def test_an_output_that_the_user_edited_is_theirs(tmp_path):
    job(tmp_path)
    edited = put(tmp_path / "table.csv")
    assert not job(tmp_path, refreshes=True)
    with pytest.raises(UserError, match="table.csv has been changed"):
        job(tmp_path, "b", refreshes=True)
    assert edited.read_text() == "mine" and not job(tmp_path)


def test_a_refresh_follows_the_inputs_and_keeps_what_was_sorted(tmp_path):
    job(tmp_path, refreshes=True)
    corrected = put(tmp_path / "sorted/dog/2.jpg")
    assert job(tmp_path, "b", outputs=["table.csv", "sorted/cat/3.jpg"], refreshes=True)
    assert not job(tmp_path, "b", refreshes=True) and (tmp_path / "table.csv").read_text() == "b"
    with pytest.raises(UserError, match=r"rate \(was 1, now 2\)"):
        job(tmp_path, "c", rate=2, refreshes=True)
    with pytest.raises(UserError, match="the contents of data.root"):
        job(tmp_path, "c")
    with pytest.raises(UserError, match="already holds sorted/dog/2.jpg"):
        job(tmp_path, "c", outputs=["sorted/dog/2.jpg"], refreshes=True)
    assert corrected.read_text() == "mine" and (tmp_path / "sorted/cat/1.jpg").exists()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("operations", range(14))
def test_a_killed_refresh_leaves_no_old_result_beside_a_new_record(operations, tmp_path, monkeypatch):
    job(tmp_path, outputs=["table.csv"])
    left = iter(range(operations))

    def dying(function):
        def call(*arguments, **options):
            if next(left, None) is None:
                raise Killed
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        for name in ("replace", "rename", "remove", "unlink"):
            patch.setattr(os, name, dying(getattr(os, name)))
        job(tmp_path, "b", outputs=["table.csv"], refreshes=True)
    recorded = json.loads((tmp_path / "config.json").read_text())["inputs"]["data.root"]
    for name in ("results.json", "model/model.json"):
        if (tmp_path / name).exists():
            saved = json.loads((tmp_path / name).read_text())
            assert saved.get("settings", saved)["from"] == recorded
    job(tmp_path, "b", outputs=["table.csv"], refreshes=True)
    assert (tmp_path / "table.csv").read_text() == "b" and not job(tmp_path, "b")


@pytest.mark.parametrize(
    "change", [lambda folder: save_model(folder, model("other")), lambda folder: put(folder / "weights.safetensors")]
)
def test_a_replaced_or_damaged_model_is_neither_reported_nor_overwritten(change, tmp_path):
    job(tmp_path)
    change(tmp_path / "model")
    before = {path: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    for pictures in "aab":
        with pytest.raises(UserError, match="replaced or damaged"):
            job(tmp_path, pictures, refreshes=True)
    assert before == {path: path.read_bytes() for path in before}
    shutil.rmtree(tmp_path / "model")
    assert job(tmp_path) and not job(tmp_path)


@pytest.mark.parametrize("contents", [b"", b'{"seconds": 1', b"\xff\x00\xfe"])
def test_damaged_results_are_made_again(contents, tmp_path):
    job(tmp_path)
    (tmp_path / "results.json").write_bytes(contents)
    assert job(tmp_path) and not job(tmp_path)


@pytest.mark.parametrize(
    ("written", "locks"),
    [
        (None, False),
        ("shots.csv", False),
        ("tensorboard/events", False),
        ("search/0/metrics.jsonl", False),
        ("checkpoints/4/arrays", True),
        ("shards/0", True),
    ],
)
def test_only_something_of_value_locks_a_workdir(written, locks, tmp_path):
    with pytest.raises(Killed), open_run(settings("toy", rate=-1), tmp_path) as run:
        if written:
            write_atomic(run.path / written, "")
        raise Killed
    with pytest.raises(UserError, match="other settings") if locks else contextlib.nullcontext():
        job(tmp_path)
    assert written is None or (tmp_path / written).exists() == locks


@pytest.mark.parametrize(
    ("root", "workdir"), [("ph", "ph"), ("ph/train", "ph"), ("ph", "ph/train"), ("ph/shots.csv", "ph"), ("link", "ph")]
)
def test_a_workdir_is_kept_apart_from_what_is_read(root, workdir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(Path("ph/train/cat/1.jpg")), put(Path("ph/shots.csv"))
    Path("link").symlink_to("ph/train")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(UserError, match="apart from them"):
        job(workdir, root=root)
    assert set(tmp_path.rglob("*")) == before and job("ph/runs/new", root="ph")


def test_training_keeps_off_a_users_log(refusal, tiny_clip, colours, tmp_path):
    theirs = put(tmp_path / "run/metrics.jsonl")
    message = refusal("finetune", tmp_path / "run", clip=tiny_clip, data__root=colours, steps=1, adapter__depth=1)
    assert "already holds metrics.jsonl" in message and theirs.read_text() == "mine"


def test_the_cache_may_be_turned_off_in_a_workdir(tmp_path):
    for cache, options in ((True, "a=1 b=2"), (False, "b=2 cache=False a=1")):
        with open_run(settings("toy", cache=cache, options=options), tmp_path) as run:
            assert (run.results or run.finish({"cache": cache}))["cache"]
