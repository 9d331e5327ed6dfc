import base64
import dataclasses
import io
import re

import numpy as np
import pytest
import tiny
from etils import epath
from PIL import Image

from imaginefsl_jax import cli
from imaginefsl_jax.config import load_config
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.image_set import ImageSet, ValueRange
from imaginefsl_jax.inputs.framing import Framing, Preprocessing
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.methods import fitting
from imaginefsl_jax.methods.predictor import Opinions, Predictor
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.models.model_store import About
from imaginefsl_jax.workflows.reports import evidence
from imaginefsl_jax.workflows.reports.fit_page import write_report
from imaginefsl_jax.workflows.reports.prediction_pages import write_contact_sheet, write_predictions_page

WHOLE = Preprocessing(Framing(32, "whole"))
MARKUP = '<script>"&'


def made_up(classes, each):
    """A predictor that is only a description, and pictures of its classes."""
    labels = np.repeat(np.arange(len(classes)), each)
    pixels = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8, 3), np.uint8)
    images = ImageSet.from_arrays(pixels, labels, classes)
    images = dataclasses.replace(images, ids=[f"{classes[label]}/{row}.png" for row, label in enumerate(labels)])
    return Predictor(None, About(None, (), WHOLE, images.classes, images.names)), images


def holding_out(images, predicted, leads=3.0):
    logits = np.eye(len(images.classes))[predicted] * np.reshape(leads, (-1, 1))
    return HeldOut(images, logits, np.arange(len(images)))


def report(folder, predictor, results, **options):
    options = {"scores": None, "split": "test", "prompts": {}} | options
    write_report(epath.Path(folder), "instant", results, predictor=predictor, **options)
    return (folder / "report.html").read_text()


def section(page, heading):
    return page.split(f"<h2>{heading}")[1].split("<h2>")[0]


def paths(html):
    return re.findall(r'<span class="faint">(.*?)</span></figcaption>', html)


def pictures(html):
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(s)))) for s in re.findall(r'base64,(.*?)"', html)]


def test_without_a_test_set_the_held_out_pictures_give_classes_suspects_and_advice(tmp_path):
    predictor, shots = made_up(("lone", "owl", "wren", "robin"), 5)
    shots = shots.select(range(4, 20))
    predicted, leads = shots.labels.copy(), np.full(16, 3.0)
    predicted[[1, 2, 6]], leads[[1, 2, 6]] = (2, 2, 1), (1, 5, 2)
    held_out = holding_out(shots, predicted, leads)
    held_out.logits[0] = np.nan
    page = report(tmp_path, predictor, held_out.summary() | {"warning": "Take care."}, shots=shots, held_out=held_out)

    low, high = held_out.summary()["leave_one_out_interval"]
    assert page.index("Take care.") < page.index("80.0%") < page.index(f"{low:.0f}% to {high:.0f}%")
    classes = section(page, "Classes")
    assert re.findall(r"<tr><td>(\w+)", classes) == ["owl", "wren", "robin", "lone"] and "not measured" in classes
    assert paths(section(page, "Suspect labels")) == ["owl/6.png", "wren/10.png", "owl/5.png"]
    advice = section(page, "What to do next")
    for words in (
        "the warning",
        "weakest first: owl.",
        "owl and wren (3 times)",
        "training pictures: lone.",
        "test/ folder",
    ):
        assert words in advice


def test_test_scores_come_before_held_out_ones_and_need_no_shots(tmp_path):
    predictor, images = made_up(("owl", "wren"), 2)
    scores = Scores(images, np.array([1, 0, 1, 0]), np.array([0.6, 0.9, 0.9, 0.8]), images.labels)
    page = report(tmp_path, predictor, {}, scores=scores)
    assert paths(section(page, "The most confident mistakes")) == ["wren/3.png", "owl/0.png"]
    assert "50.0%" in page and "test/ folder" not in page and "Suspect" not in page
    page = report(tmp_path, predictor, {}, scores=scores, shots=images, held_out=holding_out(images, images.labels))
    assert "wren (1)" in section(page, "Classes")


def test_an_estimate_of_nothing_right_is_shown_and_a_missing_one_is_admitted(tmp_path):
    predictor, shots = made_up(("owl", "wren"), 1)
    assert "<b>0.0%</b>" in report(tmp_path, predictor, {"leave_one_out_accuracy": 0.0}, shots=shots)
    unmeasured = holding_out(shots, shots.labels, np.nan)
    results = dict.fromkeys(("accuracy", "classes", "warning", "expert_weights", "root", "leave_one_out_interval"))
    page = report(tmp_path, predictor, results, shots=shots, held_out=unmeasured)
    assert "was not measured" in page and "None" not in page


def test_a_thousand_classes_give_small_pages_on_which_names_stay_text(tmp_path):
    predictor, images = made_up([f"{MARKUP}{number}\udcff" for number in range(1000)], 2)
    predicted = np.random.default_rng(0).integers(0, 1000, len(images))
    held_out = holding_out(images, predicted)
    results = held_out.summary() | {"root": MARKUP, "warning": MARKUP, "expert_weights": {MARKUP: 1.0}}
    results["test_also_in_train"] = [(MARKUP, MARKUP)]
    prompts = {name: [name] * 80 for name in images.classes}
    pages = [report(tmp_path, predictor, results, prompts=prompts, shots=images, held_out=held_out)]
    rows = np.arange(len(images))
    labels, halves = np.stack([predicted, images.labels], 1), np.full((len(rows), 2), 0.5)
    write_predictions_page(
        epath.Path(tmp_path), predictor, images, Opinions(rows, labels, halves, rows, rows % 2 == 0, None)
    )
    write_contact_sheet(epath.Path(tmp_path), images, WHOLE)
    pages += [(tmp_path / name).read_text() for name in ("report.html", "suggestions.html")]
    for page, most_pictures in zip(pages, (30, 156, 500), strict=True):
        assert "<script" not in page and "&lt;script&gt;" in page and not re.search(r'(src|href)="(?!data:)', page)
        assert 0 < page.count("<img") <= most_pictures and len(page) < 1_000_000


def test_the_predictions_page_has_the_least_sure_first_and_the_unknown_apart(tmp_path):
    predictor, images = made_up(("owl", "wren", "robin"), 2)
    opinions = Opinions(
        indices=np.array([0, 1, 3, 4, 5]),
        labels=np.array([[0, 1], [0, 1], [1, 0], [0, 2], [2, 0]]),
        probabilities=np.array([[0.9, 0.1], [0.6, 0.3], [0.7, 0.2], [0.5, 0.4], [0.4, 0.3]]),
        familiarity=np.array([5, 5, 5, 2, 1]),
        unknown=np.array([False, False, False, True, True]),
        looks=None,
    )
    write_predictions_page(epath.Path(tmp_path), predictor, images, opinions)
    page = (tmp_path / "report.html").read_text()
    assert paths(section(page, "Unknown")) == ["robin/5.png", "robin/4.png"]
    assert paths(section(page, "The least sure")) == ["owl/1.png", "owl/0.png", "wren/3.png"]
    assert "<td>owl</td><td>2</td>" in page and "given to robin" in page and "1 of the files could not" in page


def test_pictures_are_shown_in_the_models_frame_and_value_range(tmp_path):
    values = np.full((16, 64), 1500, np.uint16)
    values[:, :16] = 2000
    Image.fromarray(values).save(tmp_path / "deep.png")
    for keeps, left in (("whole", 255), ("centre", 128)):
        preprocessing = Preprocessing(Framing(16, keeps), ValueRange(1000, 2000))
        write_contact_sheet(epath.Path(tmp_path), find_images(str(tmp_path / "deep.png")), preprocessing)
        (shown,) = pictures((tmp_path / "suggestions.html").read_text())
        np.testing.assert_allclose(shown[8, [0, -1], 0], [left, 128], atol=8)


def test_heat_lies_on_what_tells_the_classes_apart(tiny_clip):
    rng = np.random.default_rng(0)
    pixels, labels = rng.integers(110, 140, (32, 32, 32, 3), np.uint8), np.arange(32) % 4
    corners = rng.integers(0, 2, (32, 2))
    for picture, label, (y, x) in zip(pixels, labels, 16 * corners, strict=True):
        picture[y : y + 16, x : x + 16] = tiny.picture(list(tiny.COLOURS)[label], rng, (16, 16))
    images = ImageSet.from_arrays(pixels, labels, tiny.COLOURS)
    task = Task(open_encoder(str(tiny_clip)), images.select(range(20)), [[name] for name in images.names], [True] * 4)
    heat = evidence.heat_maps(fitting.fit(task, load_config("instant")).predictor, images.select(range(20, 32)))
    quarters = heat.reshape(12, 2, 112, 2, 112).sum((2, 4)).reshape(12, 4)
    np.testing.assert_array_equal(quarters.argmax(1), corners[20:] @ [2, 1])


def test_a_fit_ends_in_sentences_and_a_refit_runs_no_tower_for_its_maps(tiny_clip, tmp_path, capsys, monkeypatch):
    def fit(workdir):
        arguments = [str(tmp_path / "photos"), f"--config.clip={tiny_clip}", f"--workdir={tmp_path / workdir}"]
        assert cli.main(["instant", *arguments]) == 0
        return (tmp_path / workdir / "report.html").read_text()

    tiny.write_classes(tmp_path / "photos", 4)
    page = fit("first")
    assert str(tiny_clip) in page and len(pictures(section(page, "Where the evidence lay"))) == 3
    said = capsys.readouterr().out
    assert "Learned 4 classes from 16 pictures" in said and re.search(r"100.0% \(90% interval: \d+% to 100%\)", said)

    (tmp_path / "photos/red/3.png").rename(tmp_path / "photos/blue/misfiled.png")
    monkeypatch.setattr(evidence, "_patches", lambda model, pixels: pytest.fail("The tower ran again."))
    page = fit("second")
    assert paths(section(page, "Suspect labels"))[0].endswith("misfiled.png") and "Where the evidence lay" in page
