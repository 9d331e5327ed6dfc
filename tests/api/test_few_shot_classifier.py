import numpy as np
import pandas as pd
import pytest
import tiny
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from imaginefsl_jax import FewShotClassifier, InstantClassifier, UserError


@pytest.fixture(scope="module")
def model(tiny_clip, colours):
    return FewShotClassifier.fit(colours, clip=tiny_clip, shots=np.int64(4))


@pytest.fixture(scope="module")
def frame(colours):
    paths = sorted(colours.glob("train/*/*.png"))
    return pd.DataFrame({"path": map(str, paths), "label": [path.parent.name for path in paths]})


def test_a_saved_model_answers_as_the_fitted_one(model, colours, tmp_path):
    path = colours / "test" / "green" / "0.png"
    pictures = [str(path), Image.open(colours / "test" / "red" / "0.png"), np.asarray(Image.open(path))]
    assert model.predict(pictures) == ["green", "red", "green"] and model.predict([]) == []
    assert model.results["num_train"] == 16 and "workdir" not in model.results
    model.save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    np.testing.assert_array_equal(loaded.predict_proba(pictures), model.predict_proba(pictures))
    np.testing.assert_allclose(model.predict_proba(pictures).sum(1), 1, rtol=1e-5)
    assert loaded.classify(pictures) == model.classify(pictures)
    assert [record["path"] for record in model.classify(pictures)] == [str(path), None, None]


def test_mistakes_in_the_call_are_named(colours, frame, tiny_clip):
    with pytest.raises(UserError, match="Did you mean data.shots"):
        FewShotClassifier.fit(colours, shot=2)
    with pytest.raises(UserError, match="labels=labels"):
        FewShotClassifier.fit(frame.path, frame.label)
    with pytest.raises(UserError, match="the labels too"):
        FewShotClassifier.fit(frame.path)
    with pytest.raises(UserError, match="at least two classes"):
        FewShotClassifier.fit(frame.path[:2], labels=frame.label[:2], clip=tiny_clip)


def test_classify_flags_a_picture_of_none_of_the_classes(model, colours):
    records = model.classify(colours / "test")
    assert all(record["path"].split("/")[-2] == record["label"] for record in records)
    assert sum(record["unknown"] for record in records) <= 4
    stripes = np.uint8(255 * (np.indices((40, 40, 3))[0] // 4 % 2))
    assert model.classify(stripes)[0]["unknown"] and not model.classify(stripes, unknown_share=0)[0]["unknown"]


def test_embeddings_have_unit_length_and_suggestions_are_among_the_pictures(model, colours):
    embeddings = model.embed(colours / "test")
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), np.ones(20), rtol=1e-5)
    assert set() < set(model.suggest(colours / "test", count=3)) <= set(map(str, colours.glob("test/*/*")))


@pytest.mark.parametrize("method", ["instant", "finetune"])
def test_arrays_and_labels_are_fitted_without_a_file(method, tiny_clip, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    pixels = np.stack([np.asarray(Image.open(path)) for path in frame.path])
    training = {"steps": 20, "batch_size": 8, "learning_rate": 1e-2, "adapter": {"depth": 1}, "augment": False}
    settings = {"unlabelled": pixels[::2]} if method == "instant" else training
    fitted = FewShotClassifier.fit(pixels, method, labels=frame.label, clip=tiny_clip, **settings)
    assert np.mean(fitted.predict(pixels) == frame.label) >= 0.9 and not list(tmp_path.iterdir())


def test_names_alone_make_a_model_that_saves(tiny_clip, colours, tmp_path):
    named = FewShotClassifier.from_names(sorted(tiny.COLOURS), clip=tiny_clip)
    records = named.classify(colours / "test")
    accuracy = 100 * np.mean([record["path"].split("/")[-2] == record["label"] for record in records])
    assert accuracy == FewShotClassifier.fit(colours, clip=tiny_clip, shots=1).results["zero_shot_accuracy"]
    named.save(tmp_path / "named")
    assert FewShotClassifier.load(tmp_path / "named").classify(colours / "test") == records
    with pytest.raises(UserError, match="same prompt"):
        FewShotClassifier.from_names(["word " * 80 + end for end in ("cat", "ship")], clip=tiny_clip)


def test_several_towers_or_picture_only_ones(colours, tmp_path):
    siglip, dinov2 = tiny.write_siglip(tmp_path / "siglip"), tiny.write_dinov2(tmp_path / "dinov2")
    both = FewShotClassifier.fit(colours, clip=siglip, towers=[dinov2], workdir=tmp_path / "run")
    alone = FewShotClassifier.fit(colours, towers=[dinov2])
    assert both.results["accuracy"] == alone.results["accuracy"] == 100 and alone.results["zero_shot_accuracy"] is None
    assert (both.embed(colours / "val").shape, alone.embed(colours / "val").shape) == ((8, 64), (8, 32))
    moved = FewShotClassifier.load(tmp_path / "run", towers=[(tmp_path / "dinov2").rename(tmp_path / "moved")])
    np.testing.assert_array_equal(moved.predict_proba(colours / "val"), both.predict_proba(colours / "val"))


def test_the_estimator_works_in_scikit_learn(tiny_clip, frame):
    estimator = InstantClassifier(clip=tiny_clip)
    numbers = frame.label.map({"red": 10, "green": 2, "blue": -1, "yellow": 33})
    assert cross_val_score(clone(estimator), frame.path, numbers, cv=2).tolist() == [1, 1]
    search = GridSearchCV(estimator, {"framing": ["whole", "centre"]}, cv=2).fit(list(frame.path), list(frame.label))
    assert search.best_score_ == 1
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows["path"]), estimator).fit(frame, numbers)
    assert pipeline.classes_.tolist() == [-1, 2, 10, 33] and (pipeline.predict(frame) == numbers).all()
    assert (pipeline.classes_[pipeline.predict_proba(frame).argmax(1)] == numbers).all()
