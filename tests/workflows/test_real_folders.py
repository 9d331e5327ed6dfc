"""Folders and files as people really have them, through the command line."""

import csv
import shutil
import unicodedata

import numpy as np
import pytest
import tiny
from PIL import Image

from imaginefsl_jax import FewShotClassifier
from imaginefsl_jax.models.model_store import load_model

TRAINING = {"steps": 20, "batch_size": 8, "learning_rate": 1e-2, "adapter__depth": 1, "augment": False}


@pytest.fixture
def fit(run_job, tiny_clip, tmp_path):
    """Runs instant in a new workdir, and returns the results and the saved model."""

    def run(root, **settings):
        workdir = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        return run_job("instant", workdir, clip=tiny_clip, data__root=root, **settings), load_model(workdir)

    return run


def test_a_messy_folder_gives_the_clean_folders_model(fit, colours, tmp_path):
    root = tmp_path / "my photos" / "unzipped"
    for split, spelling in {"train": "Train", "val": "validation", "test": "TEST"}.items():
        shutil.copytree(colours / split, root / spelling)
    for junk in (".DS_Store", "red/._0.png", "red/Thumbs.db", "red/README.txt", "README.md"):
        (root / "Train" / junk).write_bytes(b"\0junk")
    shutil.copytree(root / "Train/red", root / "Train/.ipynb_checkpoints")
    shutil.copytree(root / "Train", root.parent / "__MACOSX" / "Train")
    (root / "TEST/red").rename(root / "TEST/RED")
    (root / "Train/blue/0.png").rename(root / "Train/blue/0.JPG")
    (root / "Train/green/5.png").unlink()
    (root / "Train/green/nested").mkdir()
    (root / "Train/green/nested/5.png").symlink_to(colours / "train/green/5.png")
    for folder in (root, root / "Train"):
        folder.chmod(0o555)
    (clean, clean_model), (messy, messy_model) = fit(colours), fit(root.parent)
    assert messy_model.fingerprint() == clean_model.fingerprint()
    assert (messy["accuracy"], messy["num_test"]) == (clean["accuracy"], 20)


def test_every_way_to_store_a_picture_gives_its_probabilities(tiny_clip, colours, tmp_path):
    import pillow_heif

    pillow_heif.register_heif_opener()
    model = FewShotClassifier.fit(colours, clip=tiny_clip)
    ramp = np.add.outer(np.arange(48) * 3, np.arange(64)).astype(np.uint8)
    grey = Image.fromarray(ramp)
    exif = Image.Exif()
    exif[0x0112] = 6
    grey.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(ramp.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    grey.convert("RGB").save(tmp_path / "a.webp", lossless=True)
    for mode, name in {"L": "a.bmp", "P": "a.gif", "CMYK": "a.tiff", "RGBA": "a.PNG", "LA": "b.png"}.items():
        grey.convert(mode).save(tmp_path / name)
    grey.save(tmp_path / "wrong.jpg", "PNG")
    expected = model.predict_proba(grey.convert("RGB"))
    np.testing.assert_array_equal(model.predict_proba(tmp_path), np.repeat(expected, 9, axis=0))

    Image.new("RGB", (64, 64), tiny.COLOURS["red"]).save(tmp_path / "phone.HEIC")
    sizes = [Image.new("RGB", size, tiny.COLOURS["red"]) for size in ((1, 1), (4000, 3000))]
    assert model.predict([tmp_path / "phone.HEIC", *sizes]) == ["red"] * 3


@pytest.mark.parametrize("job", ["instant", "finetune"])
def test_damaged_shots_are_all_named_before_training(job, refusal, tiny_clip, colours, tmp_path):
    root = shutil.copytree(colours, tmp_path / "data")
    (root / "train/red/1.png").write_bytes(b"")
    (root / "test/blue/2.png").write_bytes((root / "test/blue/2.png").read_bytes()[:300])
    message = refusal(job, clip=tiny_clip, data__root=root)
    assert "red/1.png" in message and "blue/2.png" in message
    assert not (tmp_path / "refused" / "model").exists()


def test_classes_are_matched_by_name(fit, tmp_path):
    accented = "crème brûlée"
    tiny.write_classes(tmp_path / "data/train", 3, classes=("1", "2", "10", accented))
    tiny.write_classes(
        tmp_path / "data/test", 2, ("1", "2", "10", unicodedata.normalize("NFD", "Crème_Brûlée")), seed=1
    )
    shutil.rmtree(tmp_path / "data/test/1")
    results, model = fit(tmp_path / "data")
    assert (results["accuracy"], results["num_test"]) == (100, 6)
    assert list(model.about.classes) == ["1", "2", "10", accented]


def test_odd_class_counts(fit, refusal, tiny_clip, colours, tmp_path, caplog):
    root = shutil.copytree(colours, tmp_path / "data")
    for number in range(1, 6):
        (root / f"train/red/{number}.png").unlink()
    (root / "train/violet").mkdir()
    results, _ = fit(root, data__shots=4)
    assert (results["num_train"], results["accuracy"]) == (13, 100)
    assert "red (1)" in caplog.text and "violet" in caplog.text
    one = tiny.write_classes(tmp_path / "one", 2, classes=("red",))
    assert "class" in refusal("instant", clip=tiny_clip, data__root=one)


def test_names_become_prompts_and_meaningless_ones_are_ignored(fit, tmp_path):
    folders = ("AnnualCrop", "great_pyrenees", "001.Black_footed_Albatross", "n01440764")
    names = fit(tiny.write_classes(tmp_path / "named", 2, folders))[1].about.names
    assert sorted(map(str.lower, names)) == ["annual crop", "black footed albatross", "great pyrenees", "tench"]

    root = tiny.write_splits(tmp_path / "nameless", ("class_a", "class_b", "7", "class_d"))
    results, model = fit(root, data__shots=1)
    assert results["accuracy"] == 100 and not model.arrays["named"].any() and not model.arrays["text"].any()
    (tmp_path / "names.csv").write_bytes(
        "7;blue\r\nclass_a;red\r\nclass_b;green\r\nclass_d;yellow\r\n".encode("utf-8-sig")
    )
    (tmp_path / "templates.txt").write_text("a {} square.\r\n\r\n" + "very " * 90 + "{}\r\n", encoding="utf-16")
    _, model = fit(root, data__names=tmp_path / "names.csv", data__templates=tmp_path / "templates.txt")
    assert model.about.names == ("blue", "red", "green", "yellow")


def test_a_spreadsheet_is_a_data_source_and_hostile_names_stay_text(fit, run_job, colours, tmp_path):
    shutil.copytree(colours, tmp_path / "data")
    labels = dict(zip(tiny.COLOURS, ("=1+1", "<script>alert(1)</script>", "a{0}b", "@x"), strict=True))
    lines = ["Path;Label;Split"] + [
        f"{split}\\{colour}\\{number}.png;{label};{split}"
        for split in ("train", "test")
        for colour, label in labels.items()
        for number in range(3)
    ]
    (tmp_path / "data/list.csv").write_bytes("\r\n".join([*lines, ";;", ""]).encode("utf-8-sig"))
    assert fit(tmp_path / "data/list.csv")[0]["accuracy"] == 100
    page = (tmp_path / "run0/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;alert(1)" in page
    run_job("predict", tmp_path / "out", model=tmp_path / "run0", images=colours / "test/red/*.png")
    with open(tmp_path / "out/predictions.csv", newline="") as stream:
        assert [row["label"] for row in csv.DictReader(stream)] == ["'=1+1"] * 5


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_black_pictures_train_to_finite_weights(run_job, tiny_clip, tmp_path, precision):
    for name in sorted(tiny.COLOURS):
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("RGB", (32, 32)).save(tmp_path / "data" / name / "0.png")
    run_job("finetune", tmp_path / "run", clip=tiny_clip, data__root=tmp_path / "data", precision=precision, **TRAINING)
    assert all(np.isfinite(array).all() for array in load_model(tmp_path / "run").arrays.values())
    log = (tmp_path / "run/metrics.jsonl").read_text()
    assert "null" not in log and log.count('"skipped": 0') == 3


def test_a_model_below_zero_shot_on_validation_says_so(fit, colours, tmp_path, caplog):
    root = shutil.copytree(colours, tmp_path / "data")
    shutil.rmtree(root / "train")
    tiny.write_classes(root / "train", 6, classes=("green", "blue", "yellow", "red"))
    assert "below zero-shot" in fit(root)[0]["warning"] and "below zero-shot" in caplog.text


def test_limits_are_refused_before_any_work(refusal, tiny_clip, colours, tmp_path, monkeypatch):
    settings = {"clip": tiny_clip, "data__root": colours}
    with monkeypatch.context() as patch:
        patch.setattr("imaginefsl_jax.methods.instant.head.MOST_IMAGES", 20)
        assert "Set data.shots=5" in refusal("instant", **settings)
    root = shutil.copytree(colours, tmp_path / "data")
    Image.new("1", (30_000, 30_000)).save(root / "train/red/huge.png")
    message = refusal("instant", **settings | {"data__root": root})
    assert "huge.png" in message and "pixel" in message
