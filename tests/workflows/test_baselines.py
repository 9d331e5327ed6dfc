"""The compared methods and the figures through the command line, on a tiny CLIP and four colours."""

import json

import jax
import numpy as np
import pytest
import tiny
from PIL import Image

from imaginefsl_jax import weights
from imaginefsl_jax.config import load_config, user_settings
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.workflows.figures import inspect
from imaginefsl_jax.workflows.pretrain_adapter import base_set

HEADS = {"heads__hidden": 16, "heads__bottleneck": 8, "heads__prototypes": 32}
PRETRAINING = {
    "baselines/mae": {},
    "baselines/supervised": {"adapter__pooling": "g2denet"},
    "baselines/synclr": HEADS | {"contrast__hidden": 16, "contrast__size": 8},
    "ablations/homdino_text": HEADS,
}
TRAINING = {"steps": 30, "batch_size": 8, "learning_rate": 3e-2, "augment": False, "log_every": 1}


def logged(workdir, key="loss"):
    return [json.loads(line)[key] for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def falls(values):
    return np.mean(values[-5:]) < np.mean(values[:5])


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """Compiling takes nearly all of these tests' time. Other tests must not get the unoptimised programs."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
    jax.clear_caches()


@pytest.fixture(scope="module")
def pretrained(run_job, tiny_clip, colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")

    def run(name):
        settings = TRAINING | {"learning_rate": 3e-3, "adapter__depth": 1} | PRETRAINING[name]
        del settings["augment"]
        run_job(name, folder / name, clip=tiny_clip, data__root=colours, **settings)
        return folder / name

    return run


@pytest.mark.parametrize("name", PRETRAINING)
def test_pretraining_learns_and_leaves_an_adapter_that_can_be_opened(name, pretrained, colours):
    workdir = pretrained(name)
    assert falls(logged(workdir, "clip_loss" if name.endswith("text") else "loss"))
    stored = load_model(workdir)
    assert stored.kind == "pretrained_adapter" and not any("tower" in name for name in stored.arrays)
    attention = inspect(str(workdir), find_images(colours / "val"))["attention"]
    assert attention.shape == (8, 4, 4) and attention.min() > 0 and (attention.sum((1, 2)) < 1).all()


def test_the_text_adapter_is_kept_through_fine_tuning_for_new_classes(
    pretrained, run_job, refusal, tiny_clip, colours, tmp_path
):
    data = {"clip": tiny_clip, "data__root": colours, "base_to_new": True}
    start = pretrained("ablations/homdino_text")
    settings = data | TRAINING | {"learning_rate": 1e-3, "pretrained": start}
    results = run_job("ablations/finetune_text", tmp_path / "run", **settings)
    assert results["base_accuracy"] == 100 and results["new_accuracy"] >= 50
    first, second = (weights.under("text_adapter.", load_model(run).arrays) for run in (start, tmp_path / "run"))
    assert len(first) == 37 and all(np.array_equal(first[name], second[name]) for name in first)
    assert "needs a text adapter" in refusal("ablations/finetune_text", **data)


def test_a_base_set_can_be_cut_to_a_size(colours):
    config = load_config("ablations/base_set_size", {"data.root": colours, "data.shots": 2})
    assert base_set(config).counts().tolist() == [2] * 4


def test_dinov2_is_hom_dino_with_cls_alone():
    ours, theirs = (user_settings(load_config(name)) for name in ("baselines/dinov2", "homdino"))
    assert ours == theirs | {"adapter.pooling": "cls"}


def test_methods_that_need_labels_or_texts_say_so(refusal, tiny_clip, colours, tmp_path):
    numbered = tiny.write_classes(tmp_path / "numbered", 1, classes=("0", "1"))
    assert "without names" in refusal("baselines/clip_adapter", tmp_path / "run", clip=tiny_clip, data__root=numbered)
    loose = {"clip": tiny_clip, "data__root": colours / "train" / "red"}
    assert "class folders" in refusal("baselines/supervised", **loose)
    assert "needs captions or class names" in refusal("ablations/homdino_text", **loose)
    assert "mask_ratio must hide" in refusal("baselines/mae", mask_ratio=0.99, **loose)


@pytest.mark.parametrize("name", ["linear_probe", "tip_adapter", "gda", "proker", "coop", "clip_adapter", "disef"])
def test_a_baseline_beats_zero_shot_and_survives_saving(name, run_job, tiny_clip, colours, tmp_path):
    trains = name in ("coop", "clip_adapter", "disef")
    generated = tiny.write_classes(tmp_path / "generated", 2, seed=7)
    data = {"clip": tiny_clip, "data__root": colours, "data__synthetic": generated}
    settings = TRAINING if trains else {"crops": 2}
    results = run_job(f"baselines/{name}", tmp_path / "run", **data | settings)
    # On this CLIP, CLIP-Adapter's bottleneck has only four units.
    assert results["accuracy"] >= (50 if name == "clip_adapter" else 75) > results["zero_shot_accuracy"]
    assert not trains or falls(logged(tmp_path / "run"))
    assert (
        run_job("evaluate", tmp_path / "again", model=tmp_path / "run", data__root=colours)["accuracy"]
        == results["accuracy"]
    )
    assert not any("tower" in key and "lora" not in key for key in load_model(tmp_path / "run").arrays)


def test_a_baseline_starts_from_its_own_run_on_other_classes(
    run_job, refusal, pretrained, tiny_clip, colours, tmp_path
):
    base = tiny.write_classes(tmp_path / "base", 4, classes=("ruby", "lime"))
    run_job("baselines/coop", tmp_path / "pre", clip=tiny_clip, data__synthetic=base, **TRAINING)
    settings = TRAINING | {"clip": tiny_clip, "data__root": colours, "pretrained": tmp_path / "pre", "learning_rate": 0}
    results = run_job("baselines/coop", tmp_path / "run", base_to_new=True, **settings)
    first, second = (load_model(tmp_path / name).arrays for name in ("pre", "run"))
    assert np.array_equal(first["context"], second["context"]) and not np.allclose(first["text"], second["text"])
    assert 0 <= results["new_accuracy"] <= 100
    assert "{'context': 16}" in refusal("baselines/coop", tmp_path / "a", context=4, **settings)
    settings["pretrained"] = pretrained("baselines/mae")
    assert "cannot start from a pretrained_adapter" in refusal("baselines/coop", tmp_path / "b", **settings)


def test_closed_forms_keep_given_settings_and_refuse_what_they_cannot_fit(
    run_job, refusal, tiny_clip, colours, tmp_path
):
    data = {"clip": tiny_clip, "data__shots": 1, "crops": 0}
    results = run_job("baselines/proker", tmp_path / "a", data__root=colours / "train", ridge=0.3, **data)
    assert (results["beta"], results["ridge"]) == (3.0, 0.3)
    assert run_job("baselines/proker", tmp_path / "b", data__root=colours, ridge=0.3, **data)["ridge"] == 0.3
    assert "differ within a class" in refusal("baselines/gda", tmp_path / "c", data__root=colours, **data)
    assert "ridge must be above 0" in refusal("baselines/proker", tmp_path / "d", data__root=colours, ridge=0, **data)


def test_figures(run_job, refusal, pretrained, tiny_clip, colours, tmp_path):
    table = tmp_path / r"$\costs$"  # Matplotlib would fail on this as a formula.
    run_job(
        "table",
        table,
        data__root=colours,
        options=f"clip={tiny_clip} crops=0",
        method="baselines/proker",
        shots="1,2",
        seeds=1,
    )
    models = ",".join(str(pretrained(name)) for name in ("baselines/mae", "baselines/supervised"))
    results = run_job(
        "figures", tmp_path / "out", models=models, images=colours / "val", pictures=2, components=2, tables=table
    )
    for name in ("attention", "features", "shots"):
        assert np.asarray(Image.open(results[name]).convert("L")).std() > 10
    assert run_job("figures", tmp_path / "out", tables=table, format="pdf")["shots"].endswith("shots.pdf")
    assert "nothing to draw" in refusal("figures")
    assert "not a finished run of the table job" in refusal("figures", tables=tmp_path)
    assert "without an adapter" in refusal("figures", models=next(table.glob("*/shots1*")), images=colours / "val")
