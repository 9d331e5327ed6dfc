import json
import subprocess
import sys

import numpy as np
import pytest
import tiny

from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.synthesis.local_models import LocalPipeline

CLASSES = {"AC/DC": "red", "..": "green", "{x}": "blue", "crème brûlée": "yellow"}


@pytest.fixture
def names(tmp_path):
    path = tmp_path / "names.txt"
    path.write_text("\n".join(CLASSES), encoding="utf-8")
    return path


def paint(self, requests, save):
    """In place of Stable Diffusion: noise in the colour of the caption's class. Its first two images are equal."""
    for position, request in enumerate(requests):
        colour = next((colour for name, colour in CLASSES.items() if f" of {name}," in request.prompt), "red")
        seed = requests[position if position > 1 else 0].seed
        save(position, tiny.picture(colour, np.random.default_rng(seed), size=(16, 16)))
    return {}


def test_the_output_goes_through_homdino_and_finetune(names, tmp_path, monkeypatch, run_job, tiny_clip):
    monkeypatch.setattr(LocalPipeline, "generate", paint)
    factors = tmp_path / "factors.json"
    factors.write_text(json.dumps({name: {"descriptions": [f"It is {colour}."]} for name, colour in CLASSES.items()}))
    made = tmp_path / "made"
    # A random CLIP knows no class, so only the near-duplicates are filtered.
    settings = {"classes": names, "factors": factors, "captions": 3, "views": 2, "filter.min_agreement": 101}
    results = run_job("synthesize", made, clip=tiny_clip, **settings)
    assert (results["captions"], results["images"], results["set_aside"]) == (12, 20, 4)
    assert results["agreement_by_class"].keys() == CLASSES.keys() and len(list(made.glob("review/*.html"))) == 4
    for root in (made, made / "images"):
        images = open_images(root)
        assert sum(map(images.source.views, images.records)) == 20

    short = {"clip": tiny_clip, "steps": 2, "batch_size": 4}
    run_job("homdino", tmp_path / "pre", data__root=made, adapter__depth=1, heads__prototypes=16, **short)
    assert np.isfinite(json.loads((tmp_path / "pre/metrics.jsonl").read_text().splitlines()[-1])["loss"])

    # No folder can have these names, so the real pictures are labelled in a split file.
    real = tiny.write_classes(tmp_path / "real", 2)
    rows = [[[f"{colour}/{n}.png", i, name] for i, (name, colour) in enumerate(CLASSES.items())] for n in range(2)]
    (real / "split.json").write_text(json.dumps({"train": rows[0], "test": rows[1]}))
    data = {"data.root": real / "split.json", "data.synthetic": made, "data.descriptions": made / "descriptions.json"}
    results = run_job("finetune", tmp_path / "tuned", pretrained=tmp_path / "pre", **data, **short)
    assert (results["num_train"], results["num_synthetic"], results["num_test"]) == (4, 20, 4)


def test_a_dry_run_needs_no_key_network_or_torch(names, tmp_path):
    script = """import socket, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "diffusers", "openai", "json_repair"]))
socket.socket.connect = socket.getaddrinfo = None
from imaginefsl_jax.cli import main
sys.exit(main())"""
    flags = ["--config=synthesize", f"--config.classes={names}", "--config.dry_run=True", "--config.llm.model=strong"]
    flags += ["--config.llm.key_variable=UNSET_KEY", f"--workdir={tmp_path / 'run'}"]
    output = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, encoding="utf-8", check=True)
    assert "visible features of AC/DC" in output.stdout
    assert f"draw {4 * 300:,} pictures and make {4 * (3 + 40 + 75)} calls" in output.stdout
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": ""}, "--config.classes=names.txt"),
        ({"classes": "no-such-names.txt"}, "no file or folder no-such-names.txt"),
        ({"until": "image"}, "Did you mean images"),
        ({"preset": "sketches"}, "Did you mean sketch"),
        ({"views": 0}, "views must be at least 1"),
        ({"shards": 3, "shard": 3}, "must be below shards"),
        ({"llm.url": "localhost"}, "llm.url must look like"),
        ({"images.options": "steps=3"}, "images.options must be a JSON object"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(names, refusal, tmp_path, settings, message):
    assert message in refusal("synthesize", **{"classes": names} | settings)
    assert not (tmp_path / "refused").exists()
