"""Every job ends in sentences, and in a command that can be pasted."""

import shlex
import shutil

import pytest

from imaginefsl_jax import cli
from imaginefsl_jax.config import load_config, user_settings
from imaginefsl_jax.jobs import WORKFLOWS
from imaginefsl_jax.workflows.reports.summary import SUMMARIES, summary

FOLDER = "/runs/Ann's birds"
SCORES = {"accuracy": 0.0, "zero_shot_accuracy": 50.0, "num_test": 1}
TRAINED = {"steps": 1200, "batch_size": 8, "num_classes": 10, "parameters": 5000, "loss": 1.23456}
MADE = {"classes": 2, "classes_left": 0, "captions": 6, "images": 0, "set_aside": 0}
AGREEMENT = {"pictures": 40, "same_label": 97.5, "same_unknown": 95.0, "largest_difference": 0.01234}
# A job, its settings, its results, words of its summary, and the job and some settings of the command that it suggests.
CASES = [
    (
        "evaluate",
        {"model": "m", "clip": "moved"},
        SCORES,
        "1 test picture is 0.0%, against 50.0%",
        "predict",
        {"model": "m", "clip": "moved"},
    ),
    ("finetune", {}, {"num_train": 2, "num_test": 0}, "was not measured", "predict", {"model": FOLDER}),
    (
        "instant",
        {"data.unlabelled": "dump"},
        SCORES | {"num_train": 2, "unlabelled_weight": 0.0},
        "dump were not used",
        "predict",
        {},
    ),
    ("quickstart", {}, SCORES | {"num_train": 160, "warning": "Odd."}, "PHOTOS\nWarning: Odd.", "instant", {}),
    (
        "predict",
        {"images": "*.jpg", "classes": "barn owl,wren"},
        {"num_predicted": 1200, "num_unknown": 3, "predictions": "p"},
        "Marked 3",
        "predict",
        {"images": "*.jpg", "classes": ("barn owl", "wren"), "sort": True},
    ),
    (
        "suggest",
        {"towers": "a,b"},
        {"num_suggested": 2, "suggestions": "s", "contact_sheet": "c", "unreadable": ["a"]},
        "could not be read: a",
        "instant",
        {"towers": ("a", "b")},
    ),
    (
        "export",
        {"format": "standalone"},
        {"files": ["a"], "agreement": AGREEMENT},
        "97.5% of 40 pictures, and agrees on whether 95.0% are unknown.",
        "predict",
        {"model": FOLDER},
    ),
    (
        "synthesize",
        {"dry_run": True, "views": 2},
        {"classes": 2, "calls_for_factors": 6, "llm_calls": 6, "images": 300},
        "6 calls to a language model: 6 for factors",
        "synthesize",
        {"dry_run": False, "views": 2},
    ),
    ("synthesize", {"until": "captions"}, MADE, "6 captions and 0 pictures", "synthesize", {"until": "filter"}),
    (
        "synthesize",
        {"views": 1},
        MADE | {"images": 5, "agreement": 80.0},
        "CLIP gives 80.0%",
        "finetune",
        {"data.synthetic": FOLDER},
    ),
    (
        "pack",
        {},
        {"num_images": 2, "num_pictures": 8, "num_shards": 1, "damaged": ["b"]},
        "could not be read: b",
        "homdino",
        {"data.root": FOLDER},
    ),
    ("homdino", {}, TRAINED, "1,000 generated fractals for 1,200 steps", "finetune", {"pretrained": FOLDER}),
    ("ablations/homdino_text", {}, TRAINED, "loss was 1.235", "ablations/finetune_text", {"pretrained": FOLDER}),
    ("table", {}, {}, f"{FOLDER}/table.md", "figures", {"tables": (FOLDER,)}),
    ("figures", {"tables": "t"}, {"shots": "s.png"}, "shots in s.png", "figures", {"tables": ("t",), "format": "pdf"}),
    (
        "ofdb_generate",
        {},
        {"categories": 2, "dimensions": 3, "images": 24, "candidates": 9},
        "24 pictures of 2 3D fractals",
        "ofdb_pretrain",
        {"data.root": FOLDER},
    ),
    (
        "ofdb_pretrain",
        {},
        TRAINED,
        "an even guess has 2.303",
        "ofdb_finetune",
        {"pretrained": FOLDER, "data.root": "PHOTOS"},
    ),
    (
        "ofdb_finetune",
        {},
        TRAINED | {"accuracy": 75.0, "num_test": 4},
        "4 test pictures is 75.0%",
        "predict",
        {"model": FOLDER},
    ),
    (
        "ofdb_prune",
        {},
        {"scored": 9, "easy": 1, "hard": 2, "el2n": 0.5},
        "1 easiest and the 2 hardest",
        "ofdb_pretrain",
        {"data.root": FOLDER},
    ),
]


def next_words(said):
    (line,) = [line for line in said.splitlines() if line.startswith("  imaginefsl ")]
    return shlex.split(line)[1:]


def test_every_job_has_a_summary_and_a_case():
    assert SUMMARIES.keys() == WORKFLOWS.keys() == {load_config(name).job for name, *_ in CASES}


@pytest.mark.parametrize(("name", "settings", "results", "words", "next_job", "next_settings"), CASES)
def test_a_summary_and_its_next_command(name, settings, results, words, next_job, next_settings):
    said = summary(load_config(name, settings), results | {"workdir": FOLDER})
    job, *typed = (word for word in next_words(said) if word != f"--workdir={FOLDER}")
    assert words in said and job == next_job
    assert next_settings.items() <= user_settings(cli.read_command(job, typed)).items()


@pytest.mark.parametrize("kind", ["torch", "onnx", "timm", "transformers"])
def test_an_export_ends_in_python(kind):
    said = summary(load_config("export", {"format": kind}), {"files": ["a"], "workdir": FOLDER})
    code = compile(said.partition("in Python:\n")[2], "summary", "exec")
    assert any(str(constant).startswith(FOLDER) for constant in code.co_consts)


def test_the_commands_lead_from_a_fit_to_sorted_pictures_and_back(tiny_clip, colours, tmp_path, capsys, monkeypatch):
    def follow(words):
        assert cli.main(words) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    shutil.copytree(colours / "test", "NEW_PICTURES")
    said = follow(["instant", str(colours), f"--config.clip={tiny_clip}", "--workdir=Ann's $birds"])
    assert f"Learned 4 classes from 24 pictures in {colours}" in said
    said = follow(next_words(said))
    assert "Labelled 20 pictures from NEW_PICTURES" in said
    job, sorted_folder = next_words(follow(next_words(said)))
    assert job == "instant" and len(list((tmp_path / sorted_folder).glob("*/*.png"))) == 20
