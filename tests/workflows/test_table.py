"""A table says what it measured, and takes its method's settings directly."""

import json
import shutil

import numpy as np

from imaginefsl_jax.disk.resources import asset
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS


def test_a_base_to_new_table_says_what_it_is(run_job, tiny_clip, colours, tmp_path):
    root = shutil.copytree(colours, tmp_path / "eurosat")
    common = {"data__root": root, "shots": 2, "seeds": 1}
    results = run_job("table", tmp_path / "table", clip=tiny_clip, base_to_new=True, **common)
    cell = json.loads((tmp_path / "table/eurosat/shots2-seed1/results.json").read_text())
    (row,) = results["rows"]
    assert (row["shots"]["2"]["mean"], row["test_pictures"]) == (cell["harmonic_mean"], [10])
    text = (tmp_path / "table/table.md").read_text()
    assert "Base to new: each cell is the harmonic mean" in text and f"instant on {tiny_clip}, without" in text
    assert "No published figure is on file for these cells" in text and "(paper" not in text
    again = run_job("table", tmp_path / "table", options=f"base_to_new=True clip={tiny_clip}", **common)
    assert again["rows"] == results["rows"]


def test_a_table_says_how_it_differs_from_the_paper(run_job, tiny_clip, colours, tmp_path):
    root = shutil.copytree(colours, tmp_path / "eurosat")
    run_job("table", tmp_path / "table", data__root=root, shots="2,3", seeds=1, clip=tiny_clip, data__val_shots=1)
    text = (tmp_path / "table/table.md").read_text()
    assert "| 20 (paper 8,100) |" in text and "(paper 79.0)" in text and "on OpenAI's CLIP ViT-B/16" in text
    assert "Validation has up to 1 picture of each class" in text and "on file for the other cells" in text


def test_the_published_figures_are_complete_and_give_their_means():
    published = json.loads(asset("published.json").read_text())
    sets = [name for name, known in KNOWN_SETS.items() if not known.test_only]
    assert len(sets) == 11 and published["test_pictures"].keys() == set(sets)
    for method in ("finetune", "finetune_lora"):
        for shots in ("1", "2", "4", "8", "16"):
            mean = np.mean([published[method][name][shots] for name in sets])
            assert round(mean, 1) == published[method]["mean of 11"][shots]
