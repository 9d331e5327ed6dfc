"""The few-shot jobs through the command line, on a tiny CLIP and four colours."""

import csv
import json
import shutil

import numpy as np
import pytest
import tiny

from imaginefsl_jax.models.model_store import load_model

TRAINING = {"steps": 20, "batch_size": 8, "learning_rate": 1e-2, "adapter__depth": 1, "augment": False}


@pytest.fixture(scope="module")
def instant(run_job, tiny_clip, colours, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("instant")
    return workdir, run_job("instant", workdir, clip=tiny_clip, data__root=colours, data__shots=4)


def rows(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_a_workdir_holds_what_the_interface_promises(instant, tiny_clip):
    workdir, results = instant
    assert results["accuracy"] == 100 > results["zero_shot_accuracy"]
    assert (results["num_test"], results["num_train"]) == (20, 16)
    assert results["seconds"] > 0 and results["leave_one_out_accuracy"] == 100
    record = json.loads((workdir / "config.json").read_text())
    assert (
        record["clip"]["id"] == tiny_clip and record["settings"]["data"]["shots"] == 4 and "jax" in record["versions"]
    )
    stored = load_model(workdir)
    assert list(stored.about.classes) == sorted(tiny.COLOURS) and stored.about.preprocessing.framing.size == 32
    assert results["classes"] == dict.fromkeys(sorted(tiny.COLOURS), 4)
    assert not any(name.startswith("tower") for name in stored.arrays)
    shots = rows(workdir / "shots.csv")
    assert [row["split"] for row in shots] == ["train"] * 16 + ["val"] * 8
    assert all(row["path"].startswith(f"{row['split']}/{row['label']}/") for row in shots)
    assert "a photo of a red." in (workdir / "report.html").read_text()


def test_the_same_command_reports_and_other_settings_are_refused(instant, run_job, refusal, tiny_clip, colours):
    workdir, results = instant
    same = {"clip": tiny_clip, "data__root": f"{colours}/", "data__shots": 4}
    assert run_job("instant", workdir, **same) == results
    assert "data.shots (was 4, now 2)" in refusal("instant", workdir, **same | {"data__shots": 2})


def test_changed_pictures_never_get_the_old_result(tiny_clip, tmp_path, monkeypatch):
    from imaginefsl_jax import run

    monkeypatch.chdir(tmp_path)
    settings = {"clip": tiny_clip, "data.root": tiny.write_classes("photos", 2)}
    first = run("instant", settings)
    assert first["workdir"].startswith(str(tmp_path / "runs" / "instant-")) and first["accuracy"] is None
    tiny.write_classes("photos", 3)
    assert run("instant", settings)["num_train"] == 12
    assert run("instant", settings, first["workdir"])["num_train"] == 12
    assert len(rows(f"{first['workdir']}/held_out.csv")) == 12


@pytest.mark.parametrize("method", ["instant", "finetune", "finetune_lora"])
def test_methods_learn_and_ignore_test_labels(method, run_job, tiny_clip, colours, tmp_path):
    settings = {"clip": tiny_clip} | ({} if method == "instant" else TRAINING)
    results = run_job(method, tmp_path / "run", data__root=colours, **settings)
    assert results["accuracy"] >= 90 and results["zero_shot_accuracy"] < 60
    if method != "instant":
        metrics = [json.loads(line) for line in (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()]
        assert [row["step"] for row in metrics] == [1, 10, 20] and metrics[-1]["loss"] < metrics[0]["loss"]
        assert list((tmp_path / "run" / "tensorboard").glob("events.*"))

    shuffled = shutil.copytree(colours, tmp_path / "shuffled")
    shutil.rmtree(shuffled / "test")
    tiny.write_classes(shuffled / "test", 5, classes=("green", "blue", "yellow", "red"), seed=2)
    assert run_job(method, tmp_path / "again", data__root=shuffled, **settings)["accuracy"] <= 10
    for name in ("model.json", "weights.safetensors"):
        assert (tmp_path / "run/model" / name).read_bytes() == (tmp_path / "again/model" / name).read_bytes()

    scored = run_job("evaluate", tmp_path / "scored", model=tmp_path / "run" / "model", data__root=colours)
    assert (scored["accuracy"], scored["zero_shot_accuracy"]) == (results["accuracy"], results["zero_shot_accuracy"])


def test_pretraining_then_mixed_fine_tuning_without_validation(run_job, refusal, tiny_clip, tmp_path):
    for view in (1, 2, 3):
        tiny.write_classes(tmp_path / "base" / f"view{view}", 3, seed=view)
    small = {"heads__hidden": 16, "heads__bottleneck": 8, "heads__prototypes": 32, "adapter__depth": 1}
    pretraining = {"clip": tiny_clip, "steps": 3, "batch_size": 8, **small}
    results = run_job("homdino", tmp_path / "pre", data__root=tmp_path / "base", **pretraining)
    assert 1 < results["prototypes_in_use"] <= 32 and 0 < results["teacher_entropy"] < np.log(32)

    data = {"data__root": tiny.write_classes(tmp_path / "real", 4), "data__synthetic": tmp_path / "base"}
    settings = {
        "clip": tiny_clip,
        "pretrained": tmp_path / "pre",
        "steps": 2,
        "batch_size": 8,
        "data__shots": 1,
        **data,
    }
    results = run_job("finetune", tmp_path / "tuned", learning_rate=0, **settings)
    assert (results["num_train"], results["num_synthetic"], results["num_test"]) == (4, 36, 12)
    teacher, tuned = load_model(tmp_path / "pre").arrays, load_model(tmp_path / "tuned").arrays
    adapter = [name for name in tuned if name.startswith("adapter.")]
    assert len(adapter) == 12 and all(np.array_equal(teacher[name], tuned[name]) for name in adapter)

    other = tiny.write_clip(tmp_path / "other", seed=1)
    assert "another tower" in refusal("finetune", **settings | {"clip": other})
    assert "not a classifier" in refusal("predict", model=tmp_path / "pre", images=tmp_path / "real")

    fractals = run_job("homdino", tmp_path / "fractals", data__fractal_categories=4, **pretraining)
    assert np.isfinite(fractals["loss"])


def test_a_trial_in_a_search_equals_that_trial_alone(run_job, tiny_clip, colours, tmp_path):
    common = {"clip": tiny_clip, "data__root": colours, **TRAINING}
    grid = {"search__enabled": True, "search__learning_rate": "1e-6,1e-2", "search__epochs": "1,2"}
    results = run_job("finetune", tmp_path / "search", **common | grid)
    assert sorted(trial["steps"] for trial in results["trials"]) == [10, 10, 20, 20]
    assert results["best_trial"].endswith("learning_rate=0.01")
    run_job("finetune", tmp_path / "alone", **common | {"steps": results["steps"]})
    assert load_model(tmp_path / "search").fingerprint() == load_model(tmp_path / "alone").fingerprint()
    assert not (tmp_path / "search" / "checkpoints").exists()


def test_the_lora_search_stops_hopeless_trials(run_job, tiny_clip, colours, tmp_path, monkeypatch):
    monkeypatch.setattr("imaginefsl_jax.methods.search_trials._TRIALS_AT_ONCE", 4)
    grid = {"lora_rank": 16, "lora_alpha": "32,64", "lora_learning_rate": "1e-6,1e-4", "learning_rate": "0,1e-2"}
    search = {f"search__{key}": value for key, value in grid.items()} | {"search__enabled": True}
    results = run_job("finetune_lora", tmp_path, clip=tiny_clip, data__root=colours, **TRAINING | search)
    finished = [trial["trial"] for trial in results["trials"] if "validation_accuracy" in trial]
    assert len(results["trials"]) == 8 and len(finished) == 2
    assert ",learning_rate=0.01," in results["best_trial"] and results["accuracy"] >= 90
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["step"] == 20


def test_generated_images_alone_base_to_new_and_other_domains(run_job, tiny_clip, colours, tmp_path):
    generated = tiny.write_classes(tmp_path / "generated", 3, classes=("RED", "Green", "blue", "yellow"), seed=7)
    other = tiny.write_classes(tmp_path / "other", 2, classes=("red", "green"), seed=8)
    data = {"clip": tiny_clip, "data__root": colours}
    results = run_job("instant", tmp_path / "a", data__shots=0, data__synthetic=generated, data__targets=other, **data)
    assert (results["num_train"], results["accuracy"], results["accuracy on other"]) == (0, 100, 100)
    assert "validation_accuracy" not in results

    results = run_job("instant", tmp_path / "b", base_to_new=True, **data)
    assert load_model(tmp_path / "b").about.classes == ("blue", "green")
    base, new = results["base_accuracy"], results["new_accuracy"]
    assert (base, new, results["num_test"]) == (100, results["new_zero_shot_accuracy"], 10)
    assert results["harmonic_mean"] == pytest.approx(2 * base * new / (base + new))


def test_a_table_gives_mean_and_spread_beside_the_paper(run_job, tiny_clip, colours, tmp_path):
    for name in ("eurosat", "dtd"):
        shutil.copytree(colours, tmp_path / "sets" / name)
    settings = {"data__root": tmp_path / "sets", "options": f"clip={tiny_clip}", "shots": "1,4", "seeds": "1,2"}
    table = {row["set"]: row["shots"] for row in run_job("table", tmp_path / "table", **settings)["rows"]}
    assert list(table) == ["dtd", "eurosat", "mean"]
    cells = [json.loads(path.read_text())["accuracy"] for path in tmp_path.glob("table/eurosat/shots1-*/results.json")]
    assert table["eurosat"]["1"] == {"mean": np.mean(cells), "std": np.std(cells, ddof=1), "paper": 76.2}
    assert "(paper 77.9)" in (tmp_path / "table" / "table.md").read_text()


def test_a_picture_in_both_train_and_test_is_reported(run_job, tiny_clip, colours, tmp_path):
    root = shutil.copytree(colours, tmp_path / "data")
    shutil.copy(root / "train/red/0.png", root / "test/red/copy.png")
    results = run_job("instant", tmp_path / "run", clip=tiny_clip, data__root=root)
    assert results["test_also_in_train"] == [["train/red/0.png", "test/red/copy.png"]]
    assert "test/red/copy.png" in (tmp_path / "run" / "report.html").read_text()


def test_predict_keeps_the_other_rows_when_a_picture_is_damaged(instant, run_job, colours, tmp_path):
    folder = shutil.copytree(colours / "test", tmp_path / "new")
    (folder / "red" / "0.png").write_bytes((folder / "red" / "0.png").read_bytes()[:200])
    results = run_job("predict", tmp_path / "out", model=instant[0], images=folder)
    assert results["unreadable"] == [str(folder / "red" / "0.png")]
    predicted = rows(tmp_path / "out" / "predictions.csv")
    assert len(predicted) == 19 and list(predicted[0])[:3] == ["path", "label", "probability"]
    assert all(
        row["path"].split("/")[-2] == row["label"] and 0.25 < float(row["probability"]) <= 1 for row in predicted
    )

    shutil.rmtree(folder / "red")
    assert run_job("predict", tmp_path / "out", model=instant[0], images=folder)["num_predicted"] == 15
