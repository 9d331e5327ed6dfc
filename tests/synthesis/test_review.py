import csv

import numpy as np
import pytest
from etils import epath
from PIL import Image

from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.synthesis.concepts import Concept
from imaginefsl_jax.synthesis.rendering import missing_pictures, move, plan_pictures
from imaginefsl_jax.synthesis.review import review
from imaginefsl_jax.synthesis.verdicts import Rules

RED = Concept("<red>", "<red>", "red")
RULES = Rules(odds=4, min_agreement=50, duplicate_similarity=0.9)


class ColourScorer:
    """Stands in for CLIP: an image's feature is its mean colour."""

    concepts = (RED, Concept("green", "green", "green"))
    identity = "colours"
    class_features = np.eye(2, 3)
    calls = 0

    def image_features(self, paths):
        self.calls += 1
        colours = np.array([np.asarray(Image.open(path)).mean(axis=(0, 1)) for path in paths])
        return colours / np.linalg.norm(colours, axis=1, keepdims=True)


@pytest.fixture
def pictures(tmp_path):
    """Three captions in two views. The second picture is green, and the last is a copy of the first."""
    planned = plan_pictures(RED, ["=1+1", '"><script>', "plain"], views=2, seed=0, look=None)
    for number, picture in enumerate(planned):
        pixels = np.random.default_rng(number % 5).integers(0, 128, (16, 16, 3), np.uint8)
        pixels[..., int(number == 1)] += 127
        (tmp_path / "images" / picture.path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "images" / picture.path, quality=95)
    return planned


def set_aside(workdir):
    return {path.relative_to(workdir / "set_aside").as_posix() for path in workdir.glob("set_aside/**/*.jpg")}


def test_doubtful_images_are_moved_reported_and_not_read(tmp_path, pictures):
    assert review(epath.Path(tmp_path), RED, pictures, ColourScorer(), RULES) == 83.3
    assert set_aside(tmp_path) == {pictures[1].path, pictures[5].path}
    assert not missing_pictures(epath.Path(tmp_path), "red", pictures)
    (tmp_path / "config.json").write_text("{}")
    images = open_images(tmp_path)
    assert sorted(images.source.views(record) for record in images.records) == [1, 1, 2]

    rows = list(csv.DictReader((tmp_path / "review/red.csv").read_text().splitlines()))
    assert [row["verdict"] for row in rows] == ["keep", "other class", "keep", "keep", "keep", "near-duplicate"]
    assert rows[0]["caption"] == "'=1+1" and all((tmp_path / row["path"]).exists() for row in rows)
    sheet = (tmp_path / "review/red.html").read_text()
    assert "&lt;red&gt;: 83% agreement" in sheet and "looks like green" in sheet
    assert sheet.count("<img ") == 6 and "<script>" not in sheet


def test_a_person_s_moves_stand_and_new_rules_apply(tmp_path, pictures):
    workdir, scorer = epath.Path(tmp_path), ColourScorer()
    for _ in range(2):
        review(workdir, RED, pictures, scorer, RULES)
    assert scorer.calls == 1
    move(workdir / "set_aside" / pictures[1].path, workdir / "images" / pictures[1].path)
    move(workdir / "images" / pictures[2].path, workdir / "set_aside" / pictures[2].path)
    review(workdir, RED, pictures, scorer, RULES)
    assert set_aside(tmp_path) == {pictures[2].path, pictures[5].path}
    review(workdir, RED, pictures, scorer, Rules(odds=4, min_agreement=50, duplicate_similarity=2))
    assert set_aside(tmp_path) == {pictures[2].path}
