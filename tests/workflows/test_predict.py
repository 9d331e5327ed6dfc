import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.workflows.sorting import folder_names, sort_into


@pytest.fixture(scope="module")
def model(run_job, tiny_clip, colours, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("model")
    run_job("instant", workdir, clip=tiny_clip, data__root=colours / "train")
    return workdir


@pytest.fixture
def new(colours, tmp_path):
    """Twenty pictures with five file names between them, and a stranger."""
    folder = shutil.copytree(colours / "test", tmp_path / "new")
    Image.fromarray(np.uint8(np.indices((36, 40)).sum(0) // 6 % 2 * 255)).save(folder / "stripes.png")
    return folder


def rows(workdir):
    with open(workdir / "predictions.csv", newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.png")}


def test_rows_are_in_order_and_a_stranger_is_unknown(model, new, run_job, tmp_path):
    run_job("predict", tmp_path / "part", model=model, images=new / "yellow")  # These now come first, from the cache.
    (new / "red/0.png").write_bytes(b"damaged")
    results = run_job("predict", tmp_path / "out", model=model, images=new)
    found = {Path(row["path"]).relative_to(new).as_posix(): row for row in rows(tmp_path / "out")}
    assert results["unreadable"] == [str(new / "red/0.png")] and list(found) == sorted(found) and len(found) == 20
    stranger = found.pop("stripes.png")
    assert list(stranger) == ["path", "label", "probability", "unknown", "second_label", "second_probability"]
    assert stranger["unknown"] == "true" and sum(row["unknown"] == "false" for row in found.values()) >= 15
    for path, row in found.items():
        assert path.split("/")[0] == row["label"] != row["second_label"]
        assert float(row["second_probability"]) < float(row["probability"]) <= 1
    assert "stripes.png" in (tmp_path / "out/report.html").read_text()
    assert run_job("predict", tmp_path / "out", model=model, images=new, unknown_share=0)["num_unknown"] == 0


def test_sorting_keeps_corrections_and_can_be_fitted_on(model, new, run_job, tiny_clip, tmp_path):
    out, before = tmp_path / "out", contents(new)
    run_job("predict", out, model=model, images=new)
    assert run_job("predict", out, model=model, images=new, sort=True)["num_copied"] == 21
    copies = contents(out / "sorted")
    assert contents(new) == before and sorted(copies.values()) == sorted(before.values())
    assert "_unknown/stripes.png" in copies

    moved, deleted, edited = sorted((out / "sorted/red").iterdir())[:3]
    moved.rename(out / "sorted/blue/mine.png")
    deleted.unlink()
    Image.open(edited).rotate(180).save(edited)
    corrected = contents(out / "sorted")
    tiny.picture("red", np.random.default_rng(9)).save(new / edited.name)
    assert run_job("predict", out, model=model, images=new, sort=True)["num_copied"] == 1
    after = contents(out / "sorted")
    assert corrected.items() < after.items() and len(after) == len(corrected) + 1

    results = run_job("instant", tmp_path / "again", clip=tiny_clip, data__root=out / "sorted")
    assert set(results["classes"]) == set(tiny.COLOURS)
    shutil.rmtree(out / "sorted")
    assert run_job("predict", out, model=model, images=new, sort=True)["num_copied"] == 22


def test_every_label_gets_a_folder_that_is_read_as_a_class(colours, tmp_path):
    classes = ["a/b", "a_b", "A_B", "..", "../up", ".hidden", "_unknown", "unlabelled", "test", "images", "CON"]
    classes += ["é" * 300, "é" * 301, "", "train", "__MACOSX", "end."]
    paths = sorted(map(str, colours.glob("train/*/*.png")))[: len(classes)]
    folder = tmp_path / "sorted"
    sort_into(folder, paths, range(len(classes)), classes)
    names = folder_names(classes)
    assert names[1] == "a_b" and len({name.lower() for name in names}) == len(classes) and folder_names(names) == names
    assert set(open_dataset(folder).train.classes) == set(names) and list(tmp_path.iterdir()) == [folder]


def test_names_alone_from_a_list_or_a_file(run_job, tiny_clip, new, tmp_path):
    names = tmp_path / "names.txt"
    names.write_text("owl\n=robin\n")
    run_job("predict", tmp_path / "list", clip=tiny_clip, images=new, classes="owl,=robin")
    run_job("predict", tmp_path / "file", clip=tiny_clip, images=new, classes=names)
    assert rows(tmp_path / "list") == rows(tmp_path / "file")
    assert all({row["label"], row["second_label"]} == {"owl", "'=robin"} for row in rows(tmp_path / "file"))
    names.write_text("cat\ndog\n")
    run_job("predict", tmp_path / "file", clip=tiny_clip, images=new, classes=names)
    assert rows(tmp_path / "file")[0]["label"] in ("cat", "dog")


def test_refusals(model, new, refusal, tiny_clip, tmp_path):
    assert "either model" in refusal("predict", model=model, classes="a,b", images=new)
    assert "class names" in refusal("predict", images=new)
    assert "at least two" in refusal("predict", classes="owl", clip=tiny_clip, images=new)
    assert "Cannot read lost.txt" in refusal("predict", classes="lost.txt", images=new)
    assert "unknown_share" in refusal("predict", model=model, images=new, unknown_share=1)
    mine = contents(shutil.copytree(new, tmp_path / "out/sorted"))
    assert "already holds sorted" in refusal("predict", tmp_path / "out", model=model, images=new, sort=True)
    assert contents(tmp_path / "out/sorted") == mine
    (tmp_path / "bad.png").write_bytes(b"damaged")
    assert "None of the pictures" in refusal("predict", model=model, images=tmp_path / "bad.png")
