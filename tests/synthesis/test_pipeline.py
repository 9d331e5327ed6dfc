import collections
import json
import subprocess
import sys
import threading

import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_images

NO_LLM = {f"{key}.{field}": "" for key in ("llm", "caption_llm") for field in ("model", "url")}


def edit(path, change):
    """Changes a JSON file, and saves it as Notepad would."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content, indent=4), encoding="utf-8-sig", newline="\r\n")


def calls(server):
    counted = collections.Counter(body["model"] for body in server.requests)
    server.requests.clear()
    return counted


def test_stages_models_and_layout(synthesize, server, tmp_path):
    assert synthesize()["images"] == 16
    prompt = next(body["prompt"] for body in server.requests if body["model"] == "small" and "heron" in body["prompt"])
    examples = json.loads((tmp_path / "run/examples/heron.json").read_text())
    assert sum(example in prompt for example in examples["base"] + examples["background"]) == 3
    assert len({body["seed"] for body in server.requests}) == len(server.requests)
    assert calls(server) == {"strong": 2 * (3 + 6), "small": 2 * 4, "painter": 2 * 8}
    images = open_images(tmp_path / "run")
    assert (images.classes, images.num_views, len(images)) == (("heron", "kettle"), 2, 8)
    descriptions = json.loads((tmp_path / "run/descriptions.json").read_text())
    assert {label: len(sentences) for label, sentences in descriptions.items()} == {"heron": 2, "kettle": 2}


def test_a_dry_run_forecasts_the_calls_and_makes_none(synthesize, server, tmp_path, capsys):
    for size in ({}, {}, {"captions": 9, "views": 3}):
        files = sorted(tmp_path.rglob("*"))
        forecast = synthesize(dry_run=True, **size)
        assert not server.requests and sorted(tmp_path.rglob("*")) == files
        synthesize(**size)
        made = calls(server)
        assert (forecast["llm_calls"], forecast["images"]) == (made["strong"] + made["small"], made["painter"])
    assert "visible features of heron" in capsys.readouterr().out


def test_only_what_is_missing_or_changed_is_made_again(synthesize, server, tmp_path, contents, names_file):
    synthesize()
    first = contents()
    calls(server)
    synthesize()
    assert not calls(server) and contents() == first

    next((tmp_path / "run/images/view2/heron").iterdir()).unlink()
    (tmp_path / "run/captions/kettle.json").unlink()
    synthesize()
    assert calls(server) == {"painter": 1} and contents() == first

    edit(tmp_path / "run/captions/heron.json", lambda lists: lists["base"].__setitem__(0, "A heron of my own."))
    edit(tmp_path / "run/descriptions.json", lambda classes: classes.update(heron=["My own words."]))
    synthesize()
    assert [body["prompt"] for body in server.requests] == ["A heron of my own."] * 2
    assert len(contents(pattern="outdated/**/*.jpg")) == 2 and len(contents(pattern="images/**/*.jpg")) == 16

    calls(server)
    names_file.write_text("otter\nheron\n")
    synthesize()
    assert calls(server) == {"strong": 9, "small": 4, "painter": 8}
    assert open_images(tmp_path / "run").classes == ("heron", "otter")
    descriptions = json.loads((tmp_path / "run/descriptions.json").read_text())
    assert descriptions.keys() == {"heron", "otter"} and descriptions["heron"] == ["My own words."]

    names_file.write_text("heron\nkettle\n")
    assert synthesize(views=1)["images"] == 8 and not calls(server)
    assert sorted(path.name for path in (tmp_path / "run/images").iterdir()) == ["classnames.txt", "view1"]


def test_an_edited_factor_reaches_only_the_patterns_that_use_it(synthesize, server, tmp_path):
    synthesize(until="captions")
    calls(server)
    edit(tmp_path / "run/factors/heron.json", lambda lists: lists.update(backgrounds=["a salt marsh"]))
    synthesize(until="captions")
    assert all("background: a salt marsh" in body["prompt"] for body in server.requests)
    assert calls(server) == {"strong": 3, "small": 2}


@pytest.mark.parametrize(
    ("lists", "message"),
    [({"attribute": ["x"]}, "list called 'attribute'"), ({"attributes": "x"}, "list of strings")]
    + [({"attributes": []}, "heron.json has no attributes"), ({"format": 2}, "not in format 1")],
)
def test_a_mistake_in_an_edited_file_is_named(synthesize, tmp_path, lists, message):
    synthesize(until="factors", **NO_LLM)
    edit(tmp_path / "run/factors/heron.json", lambda content: content.update(lists))
    with pytest.raises(UserError, match=message):
        synthesize(**NO_LLM)


def test_settings_are_fixed_once_their_model_has_made_something(synthesize):
    synthesize(until="captions")
    with pytest.raises(UserError, match="llm.model"):
        synthesize(**{"llm.model": "another"})
    synthesize(**{"images.model": "another"})
    with pytest.raises(UserError, match="images.model"):
        synthesize()


def test_captions_are_composed_from_a_factor_file(synthesize, server, tmp_path):
    path = tmp_path / "factors.json"
    path.write_text(json.dumps({"Heron": {"attributes": ["{grey} wings"], "descriptions": ["A tall bird."]}}))
    synthesize(factors=path, domain="a thing", **NO_LLM)
    captions = {body["prompt"] for body in server.requests}
    assert sum(caption.startswith("A photo of heron (a thing), {grey} wings") for caption in captions) == 4
    assert calls(server) == {"painter": 16} and len(captions) == 8
    assert json.loads((tmp_path / "run/descriptions.json").read_text()) == {"heron": ["A tall bird."]}


@pytest.mark.parametrize(
    ("preset", "mark", "lists"), [("sketch", "white paper", 1), ("rendition", "setting: trait", 2)]
)
def test_styled_sets_have_fixed_captions(synthesize, server, preset, mark, lists):
    # Twenty captions outnumber the sketch styles, and each repeat still gets images of its own.
    assert synthesize(preset=preset, captions=20, views=1)["images"] == 40
    assert sum(mark in body["prompt"] for body in server.requests) == 2 * 6
    assert calls(server) == {"strong": 2 * lists, "painter": 40}


def test_three_shards_with_one_killed_give_the_files_of_one_run(
    synthesize, small_job, server, names_file, tmp_path, contents
):
    names_file.write_text("heron\nAC/DC\n..\n{x}\ncrème brûlée\nCrane\ncrane\n", encoding="utf-8")
    whole = synthesize("whole")
    total = sum(calls(server).values())
    assert synthesize(shards=3, shard=0)["classes_left"] == 4

    stuck, killed, images = threading.Event(), threading.Event(), []

    def hang_on_the_sixth_image(body):
        images.extend([body] * (body["model"] == "painter"))
        if len(images) == 6:
            stuck.set()
            killed.wait(120)

    server.fault = hang_on_the_sixth_image
    flags = small_job | {"shards": 3, "shard": 1, "network.concurrency": 1}
    command = [sys.executable, "-c", "from imaginefsl_jax.cli import main; main()", "--config=synthesize"]
    command += [f"--workdir={tmp_path / 'run'}", *(f"--config.{key}={value}" for key, value in flags.items())]
    with subprocess.Popen(command) as process:
        try:
            assert stuck.wait(120)
            with pytest.raises(UserError, match="Shard 1 is already running"):
                synthesize(shards=3, shard=1)
        finally:
            process.kill()
            killed.set()
    server.fault = lambda body: None

    synthesize(shards=3, shard=2)
    assert not (tmp_path / "run/results.json").exists()
    assert synthesize(shards=3, shard=1)["images"] == whole["images"] == 56
    assert contents() == contents("whole") and (tmp_path / "run/results.json").exists()
    assert sum(calls(server).values()) == total + 1
