"""Files that a release wrote must open, whole, in every later one. Never regenerate a fixture here: add the next."""

import json
import shutil

import golden
import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax import FewShotClassifier
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.workflows.model_files import open_model

FORMAT_1 = golden.FIXTURES / "format_1"


@pytest.mark.parametrize("method", ["instant", "finetune", "finetune_lora"])
def test_a_saved_model_predicts_as_it_did(method, tiny_clip, colours):
    model = FewShotClassifier.load(FORMAT_1 / method, clip=tiny_clip, precision="float32")
    expected = json.loads((FORMAT_1 / "probabilities.json").read_text())[method]
    np.testing.assert_allclose(
        model.predict_proba(sorted(colours.glob("test/*/0.png"))), expected, rtol=0.01, atol=1e-5
    )


@pytest.mark.parametrize("method", ["instant", "finetune", "finetune_lora"])
def test_a_saved_model_keeps_its_centre_crop_when_saved_again(method, tiny_clip, tmp_path):
    rng = np.random.default_rng(0)
    stripes = [Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in ((1, 5), (4, 1), (2, 3))]
    pictures = [picture.resize((37 * picture.width, 41 * picture.height), Image.NEAREST) for picture in stripes]
    expected = json.loads((FORMAT_1 / "wide_probabilities.json").read_text())[method]
    FewShotClassifier.load(FORMAT_1 / method, clip=tiny_clip).save(tmp_path)
    model = FewShotClassifier.load(tmp_path, clip=tiny_clip, precision="float32")
    np.testing.assert_allclose(model.predict_proba(pictures), expected, rtol=0.01, atol=1e-5)


def test_a_checkpoint_still_gives_its_model(tmp_path):
    workdir = shutil.copytree(FORMAT_1 / "homdino", tmp_path / "homdino")
    finished = load_model(workdir)
    shutil.rmtree(workdir / "model")
    assert open_model(str(workdir), "pretrained").fingerprint() == finished.fingerprint()
