"""ofdb_pretrain, ofdb_prune and ofdb_finetune, with a network of one small block."""

import csv
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax import jobs
from imaginefsl_jax.convert.timm_files import write_timm
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.el2n import el2n
from imaginefsl_jax.fractals.drawing import pictures
from imaginefsl_jax.fractals.manifest import read_categories
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.inputs.value_range import find_value_range
from imaginefsl_jax.methods.predictor import restore
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.training.metrics import read_metrics

TINY = {"network.image_size": 16, "network.patch": 8, "network.width": 16, "network.depth": 1}
QUICK = {"batch_size": 16, "precision": "float32", "drop_path": 0.0}
# Most of the time of these tests would otherwise go to compiling RandAugment, which has tests of its own.
PLAIN = {f"augment.{key}": 0.0 for key in ("magnitude", "erasing", "mixup", "cutmix")}
FRACTALS = {"data.categories": 5, "data.dots": "texture", "augment.smallest_crop": 0.8}
SCHEDULE = {"steps": 300, "learning_rate": 0.05, "warmup": 0.5, "log_every": 1}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("pretrained")
    jobs.run("ofdb_pretrain", TINY | QUICK | PLAIN | FRACTALS | SCHEDULE, workdir)
    return workdir


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for channel, name in enumerate(["red", "green", "blue"]):
            (root / split / name).mkdir(parents=True)
            for number in range(5):
                pixels = rng.integers(0, 100, (20 + number, 26 - number, 3), np.uint8)
                pixels[..., channel] += 150
                Image.fromarray(pixels).save(root / split / name / f"{number}.png")
    return root


def test_pretraining_generates_its_categories_and_learns_them(pretrained):
    losses = [row["loss"] for row in read_metrics(pretrained)]
    assert len(losses) == 300 and np.mean(losses[-40:]) < np.log(5) - 0.5
    assert load_model(pretrained).about.classes == ("00000", "00001", "00002", "00003", "00004")


def test_pruning_keeps_both_ends_of_the_scores(pretrained, tmp_path):
    settings = {"model": pretrained / "model", "categories": 3, "easy": 1 / 3, "precision": "float32"}
    jobs.run("ofdb_prune", settings, tmp_path)
    rows = list(csv.DictReader((tmp_path / "el2n.csv").read_text().splitlines()))
    categories = read_categories(pretrained / "categories.json")
    framing = Framing(16, shorter_side=18)
    crops = [framing(Image.fromarray(views[0]).convert("RGB")) for views in pictures(categories)]
    network = networks.restore(load_model(pretrained))
    expected = jax.jit(lambda crops: el2n(network(crops), np.arange(5)))(np.array(crops))
    np.testing.assert_allclose([float(row["el2n"]) for row in rows], expected, atol=1e-4)
    assert [rows[index]["kept"] for index in np.argsort(expected)] == ["easy", "", "", "hard", "hard"]
    kept = [index for index, row in enumerate(rows) if row["kept"]]
    assert read_categories(tmp_path).fingerprint() == categories.select(kept).fingerprint()


@pytest.mark.parametrize("gigabytes", [1.0, 0.0], ids=["on the device", "from the host"])
def test_fine_tuning_at_another_size_learns_new_classes(gigabytes, pretrained, photos, tmp_path):
    settings = QUICK | PLAIN | {"data.root": photos, "data.device_gigabytes": gigabytes, "network.image_size": 24}
    settings |= {"pretrained": pretrained, "epochs": 40, "learning_rate": 2.0}
    results = jobs.run("ofdb_finetune", settings, tmp_path)
    assert (results["accuracy"], results["val_accuracy"], results["num_test"], results["steps"]) == (100, 100, 15, 40)
    assert load_model(tmp_path).arrays["positions"].shape == (10, 16)
    assert jobs.run("ofdb_finetune", settings, tmp_path) == results


def test_deep_pictures_in_a_table_keep_one_range_from_training_to_the_saved_model(tmp_path):
    rows = ["path,shade,batch"]
    for number, level in enumerate([500, 600, 3000, 4000]):
        Image.fromarray(np.full((20, 20), level, np.uint16)).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{'dark' if level < 1000 else 'light'},{'ab'[number % 2]}")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    settings = TINY | QUICK | PLAIN | {"data.root": tmp_path / "list.csv", "data.label_column": "shade"}
    jobs.run("ofdb_finetune", settings | {"epochs": 40, "learning_rate": 2.0}, tmp_path / "run")
    stored, images = load_model(tmp_path / "run"), find_images(tmp_path / "*.png")
    assert stored.about.classes == ("dark", "light")
    assert stored.about.preprocessing.value_range.white == find_value_range(images).white < 5000
    assert restore(stored).column(images, "probabilities").argmax(1).tolist() == [0, 0, 1, 1]


def test_a_control_starts_from_a_timm_file_with_a_new_head(pretrained, photos, tmp_path):
    source = load_model(pretrained)
    write_timm(tmp_path / "last.pth", source)
    settings = QUICK | PLAIN | {"data.root": photos, "data.shots": 1, "data.control": "canny", "steps": 1}
    jobs.run("ofdb_pretrain", settings | {"pretrained": tmp_path / "last.pth", "learning_rate": 0.0}, tmp_path / "run")
    result = load_model(tmp_path / "run")
    assert result.about.classes == ("blue", "green", "red") and result.arrays["head.kernel"].shape == (16, 3)
    for name in source.arrays.keys() - {"head.kernel", "head.bias"}:
        np.testing.assert_array_equal(result.arrays[name], source.arrays[name])


@pytest.mark.parametrize(
    "job, settings, message",
    [
        ("ofdb_pretrain", {"network.name": "vit_tin"}, "Did you mean vit_tiny"),
        ("ofdb_pretrain", {"network.image_size": 100}, "multiple of the patch"),
        ("ofdb_pretrain", {"network.name": "resnet50", "network.patch": 8}, "has no network.patch"),
        ("ofdb_pretrain", {"batch_size": 3}, "multiple of"),
        ("ofdb_pretrain", {"augment.erasing": 25.0}, "between 0 and 1"),
        ("ofdb_pretrain", {"data.dots": "patterns"}, "Did you mean pattern"),
        ("ofdb_pretrain", {"data.control": "canny"}, "labelled pictures"),
        ("ofdb_pretrain", {"data.root": "PHOTOS", "data.dots": "pattern"}, "fractal parameters"),
        ("ofdb_finetune", {}, "data.root"),
        ("ofdb_finetune", {"data.root": "PHOTOS", "pretrained": "PHOTOS"}, "no model"),
        ("ofdb_finetune", {"data.root": "PHOTOS", "pretrained": "PRETRAINED", "network.depth": 2}, "settings ask for"),
        ("ofdb_prune", {"model": "PRETRAINED"}, "5 to choose from"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(job, settings, message, pretrained, photos, tmp_path):
    paths = {"PHOTOS": photos, "PRETRAINED": pretrained}
    with pytest.raises(UserError, match=message):
        jobs.run(job, {key: paths.get(value, value) for key, value in settings.items()}, tmp_path / "run")
    assert not Path(tmp_path / "run").exists()
