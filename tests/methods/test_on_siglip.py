"""The trained methods on a tower that has no class token, through the command line."""

import numpy as np
import pytest
import tiny
from PIL import Image

from imaginefsl_jax.models.model_store import load_model

HEADS = {"heads__hidden": 16, "heads__bottleneck": 8, "heads__prototypes": 32}
BRIEF = {"steps": 2, "batch_size": 8}


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return tiny.write_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def pretrained(run_job, siglip, colours, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("homdino")
    results = run_job("homdino", workdir, clip=siglip, data__root=colours, adapter__depth=1, **HEADS | BRIEF)
    assert np.isfinite(results["loss"])
    return workdir


@pytest.mark.parametrize("name", ["finetune", "finetune_lora"])
def test_a_pretrained_adapter_brings_its_own_clip(name, run_job, pretrained, colours, tmp_path):
    results = run_job(name, tmp_path / "run", pretrained=pretrained, data__root=colours, augment=False, **BRIEF)
    assert load_model(tmp_path / "run").about.clip == load_model(pretrained).about.clip
    again = run_job("evaluate", tmp_path / "again", model=tmp_path / "run", data__root=colours)
    assert (again["accuracy"], results["steps"]) == (results["accuracy"], 2)
    drawn = run_job("figures", tmp_path / "out", models=tmp_path / "run", images=colours / "val", components=1)
    assert np.asarray(Image.open(drawn["attention"]).convert("L")).std() > 10


def test_the_adapter_is_refused_on_another_clip(refusal, pretrained, tiny_clip, colours):
    assert "another tower" in refusal("finetune", pretrained=pretrained, clip=tiny_clip, data__root=colours, **BRIEF)


def test_coop_refuses_a_text_tower_without_a_start_token(refusal, siglip, colours):
    assert "Set clip to a CLIP model" in refusal("baselines/coop", clip=siglip, data__root=colours, context=2, **BRIEF)
