"""What a fit says of itself, on folders that have the faults of real ones."""

import csv
import shutil

import numpy as np
import pytest
import tiny
from PIL import Image

from imaginefsl_jax import FewShotClassifier


def rows(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_a_misfiled_picture_comes_first_and_a_lone_one_is_unmeasured(run_job, tiny_clip, tmp_path):
    root = tiny.write_classes(tmp_path / "photos", 6)
    (root / "red/0.png").rename(root / "blue/misfiled.png")
    for path in sorted((root / "yellow").iterdir())[1:]:
        path.unlink()
    results = run_job("instant", tmp_path / "run", clip=tiny_clip, data__root=root)
    first, *_, last = rows(tmp_path / "run/held_out.csv")
    assert (first["path"], first["label"], first["predicted"]) == ("blue/misfiled.png", "blue", "red")
    assert (last["label"], last["predicted"]) == ("yellow", "") and results["unmeasured_classes"] == ["yellow"]
    low, high = results["leave_one_out_interval"]
    assert low < results["leave_one_out_accuracy"] == pytest.approx(100 * (2 + 6 / 7) / 3) and high > 95


def test_copies_do_not_vouch_for_each_other(run_job, tiny_clip, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(24):
        folder = tmp_path / "photos" / str(number % 4)
        folder.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((64, 64))
        picture.save(folder / f"{number}.png")
        picture.save(folder / f"{number} again.jpg", quality=85)
        picture.resize((48, 48)).save(folder / f"{number} small.png")
    results = run_job("instant", tmp_path / "run", clip=tiny_clip, data__root=tmp_path / "photos")
    assert results["leave_one_out_accuracy"] < 50

    shutil.copytree(tmp_path / "photos", tmp_path / "split/train")
    (tmp_path / "split/test/3").mkdir(parents=True)
    picture.resize((56, 56)).save(tmp_path / "split/test/3/resized.jpg", quality=90)
    results = run_job("instant", tmp_path / "split-run", clip=tiny_clip, data__root=tmp_path / "split")
    ((ours, theirs),) = results["test_also_in_train"]
    assert ours.startswith("train/3/23") and theirs == "test/3/resized.jpg"


@pytest.mark.parametrize("method", ["instant", "finetune"])
def test_the_edge_of_a_wide_picture_is_seen(method, tiny_clip):
    rng, labels = np.random.default_rng(0), list(tiny.COLOURS) * 8
    pictures = [np.array(tiny.picture((128, 128, 128), rng, (160, 40))) for _ in labels]
    for picture, label in zip(pictures, labels, strict=True):
        picture[:, :55] = tiny.COLOURS[label]
    training = {"steps": 40, "batch_size": 8, "learning_rate": 1e-2, "adapter": {"depth": 1}, "augment": False}
    settings = {"clip": tiny_clip, "labels": labels[:16]} | ({} if method == "instant" else training)
    model = FewShotClassifier.fit(pictures[:16], method, **settings)
    assert np.mean(np.array(model.predict(pictures[16:])) == labels[16:]) >= 0.9


def test_a_refit_encodes_only_the_new_pictures(tiny_clip, tmp_path, monkeypatch):
    from imaginefsl_jax.evaluation import inference

    root, encoded, batches = tiny.write_classes(tmp_path / "photos", 3, seed=11), [], inference.evaluation_batches
    monkeypatch.setattr(inference, "evaluation_batches", lambda s, **keys: encoded.extend(s.ids) or batches(s, **keys))
    FewShotClassifier.fit(root, clip=tiny_clip)
    assert len(encoded) == 12
    tiny.picture("red", np.random.default_rng(5)).save(root / "red/new.png")
    cached = FewShotClassifier.fit(root, clip=tiny_clip)
    assert encoded[12:] == ["red/new.png"]
    fresh = FewShotClassifier.fit(root, clip=tiny_clip, cache=False)
    np.testing.assert_allclose(cached.predict_proba(root), fresh.predict_proba(root), atol=1e-4)


def test_trouble_is_named(run_job, tiny_clip, colours, tmp_path):
    long = tiny.write_classes(tmp_path / "long", 2, classes=["a " * 80 + end for end in ("cat", "ship")] + ["dog"])
    warning = run_job("instant", tmp_path / "a", clip=tiny_clip, data__root=long)["warning"]
    assert "same prompt" in warning and "cat" in warning and "ship" in warning and "dog" not in warning

    shuffled = shutil.copytree(colours / "train", tmp_path / "shuffled/train").parent
    tiny.write_classes(shuffled / "test", 5, classes=("green", "blue", "yellow", "red"), seed=2)
    warning = run_job("instant", tmp_path / "b", clip=tiny_clip, data__root=shuffled)["warning"]
    assert "no better than a guess" in warning and "below zero-shot" in warning

    seen = run_job("evaluate", tmp_path / "c", model=tmp_path / "b", data__root=colours / "train")
    assert seen["num_test_also_in_train"] == 24 and "learned from 24" in seen["warning"]
    assert "warning" not in run_job("evaluate", tmp_path / "d", model=tmp_path / "b", data__root=colours / "val")


def test_generated_pictures_that_contradict_their_labels(run_job, tiny_clip, colours, tmp_path):
    swapped = tiny.write_classes(tmp_path / "swapped", 4, classes=("green", "blue", "yellow", "red"), seed=3)
    results = run_job("instant", tmp_path / "run", clip=tiny_clip, data__root=colours, data__synthetic=swapped)
    assert "do not fit their labels" in results["warning"] and results["real_only_accuracy"] == 100


def test_a_class_may_have_a_name_and_no_picture(tiny_clip, colours):
    model = FewShotClassifier.fit(colours, clip=tiny_clip, classes=["purple", "RED"])
    assert model.classes == [*sorted(tiny.COLOURS), "purple"] and model.results["classes"]["purple"] == 0
    probabilities = model.predict_proba(colours / "test")
    assert (probabilities[:, -1] > 0).all() and probabilities[:, :4].argmax(1).tolist() == sorted([0, 1, 2, 3] * 5)


def test_deep_pictures_keep_their_brightness_in_a_saved_model(tiny_clip, tmp_path):
    rng = np.random.default_rng(0)
    pictures = [np.uint16(rng.uniform(0, peak, (36, 40))) for peak in [1000, 4000] * 4]
    labels = ["dim", "bright"] * 4
    FewShotClassifier.fit(pictures[:4], labels=labels[:4], clip=tiny_clip).save(tmp_path / "model")
    assert FewShotClassifier.load(tmp_path / "model").predict(pictures[4:]) == labels[4:]
