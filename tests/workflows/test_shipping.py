"""The exports that run where the package's cache is not: the ONNX graph and the standalone folder."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import tiny
from PIL import Image

from imaginefsl_jax import FewShotClassifier
from imaginefsl_jax.convert import imaginefsl_torch
from imaginefsl_jax.errors import UserError

CLASSES = ["red", "grün", "Blue", "=yellow"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Pictures of the classes, and strangers."""
    folder = tiny.write_classes(tmp_path_factory.mktemp("photos"), 4, seed=5)
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 3, 4, 3), np.uint8)):
        Image.fromarray(pixels).resize((50, 33)).save(folder / f"stranger{number}.png")
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    towers = {"clip": tiny.write_siglip(folder / "siglip"), "towers": [tiny.write_dinov2(folder / "dinov2")]}
    shots = tiny.write_classes(folder / "shots", 6, CLASSES)
    FewShotClassifier.fit(shots, precision="float32", **towers).save(folder / "model")
    return folder / "model"


@pytest.fixture(scope="module")
def expected(saved, photos):
    model = FewShotClassifier.load(saved, precision="float32")
    records = model.classify(photos)
    assert {record["unknown"] for record in records} == {False, True}
    return records, model.predict_proba(photos)


def run_graph(folder, records):
    session = onnxruntime.InferenceSession(folder / "classifier.onnx")
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    size, resampling = about["framing"]["size"], Image.Resampling[about["framing"]["resampling"].upper()]
    pixels = np.stack([Image.open(record["path"]).resize((size, size), resampling) for record in records])
    return about, *session.run(["probabilities", "unknown"], {"pixels": pixels})


def test_the_exact_graph_gives_our_probabilities_and_unknowns(saved, photos, expected, run_job, tmp_path):
    records, ours = expected
    results = run_job("export", tmp_path, model=saved, format="onnx", images=photos)
    about, probabilities, unknown = run_graph(tmp_path, records)
    assert about["classes"] == FewShotClassifier.load(saved).classes and about["framing"]["keeps"] == "whole"
    np.testing.assert_allclose(probabilities, ours, atol=1e-4)
    assert unknown.tolist() == [record["unknown"] for record in records]
    assert results["agreement"].pop("largest_difference") < 1e-4
    assert results["agreement"] == {"pictures": 19, "same_label": 100, "same_unknown": 100}
    assert b"site-packages" not in (tmp_path / "classifier.onnx").read_bytes()


def test_a_graph_in_eight_bits_reports_its_own_agreement(saved, photos, expected, run_job, tmp_path):
    records, ours = expected
    agreement = run_job("export", tmp_path, model=saved, format="onnx", speed="int8", images=photos)["agreement"]
    _, probabilities, _ = run_graph(tmp_path, records)
    same, own = probabilities.argmax(1) == ours.argmax(1), ["stranger" not in record["path"] for record in records]
    assert same[own].all() and agreement["same_label"] == round(100 * same.mean(), 1)
    assert agreement["largest_difference"] > 1e-6 and np.abs(probabilities - ours)[own].max() < 0.05
    # A picture's result does not depend on its batch.
    np.testing.assert_allclose(run_graph(tmp_path, records[-1:])[1], probabilities[-1:], atol=1e-4)


def test_the_speed_setting_needs_pictures_and_onnx(saved, photos, refusal):
    assert "--config.images=" in refusal("export", model=saved, format="onnx", speed="fast")
    assert "at least 10" in refusal("export", model=saved, format="onnx", speed="int8", images=photos / "red")
    assert "--config.format=onnx" in refusal("export", model=saved, speed="fast", images=photos)


def test_torch_flags_the_pictures_that_we_do(saved, expected, run_job, tmp_path):
    records, _ = expected
    run_job("export", tmp_path, model=saved)
    theirs = imaginefsl_torch.Classifier.load(tmp_path).classify([record["path"] for record in records], 5)
    assert [(r["label"], r["unknown"]) for r in theirs] == [(r["label"], r["unknown"]) for r in records]


def test_a_standalone_folder_opens_with_no_towers_no_network_and_no_cache(saved, photos, expected, run_job, tmp_path):
    run_job("export", tmp_path / "out", model=saved, format="standalone")
    folder = shutil.move(tmp_path / "out" / "model", tmp_path / "moved")
    description = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    for identity in (description["clip"], *description["towers"]):
        identity["id"] = "/gone"
    (folder / "model.json").write_text(json.dumps(description))
    np.testing.assert_array_equal(
        FewShotClassifier.load(folder, precision="float32").predict_proba(photos), expected[1]
    )
    assert not any(b"text" in path.read_bytes() for path in folder.glob("towers/*/config.json"))

    bare = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    program = "import sys; from imaginefsl_jax.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "predict", folder, photos, f"--workdir={tmp_path / 'predicted'}"]
    subprocess.run(command, check=True, env=os.environ | bare)
    assert json.loads((tmp_path / "predicted" / "results.json").read_text())["num_predicted"] == 19

    labelled = tiny.write_classes(tmp_path / "labelled", 2, CLASSES, seed=9)
    assert run_job("evaluate", tmp_path / "scored", model=folder, data__root=labelled)["accuracy"] == 100
    shutil.rmtree(folder / "towers" / "2")
    with pytest.raises(UserError, match="towers.2 is missing"):
        FewShotClassifier.load(folder)
