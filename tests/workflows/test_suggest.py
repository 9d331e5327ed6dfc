import shutil
from pathlib import Path

import numpy as np
import tiny
from PIL import Image

from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.evaluation.feature_cache import FeatureCache
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.inputs.near_copies import Looks
from imaginefsl_jax.methods import suggestions


def clusters(sizes, strangers=0):
    """Classes that have much in common, and then pictures that are like no other."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    own = rng.normal(size=64) + rng.normal(size=(len(sizes), 64))[labels] + 0.5 * rng.normal(size=(len(labels), 64))
    vectors = np.concatenate([own, rng.normal(size=(strangers, 64))], dtype=np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return Looks(vectors, rng.uniform(0, 255, (len(vectors), 4, 4, 3))), np.r_[labels, [-1] * strangers]


def suggested(workdir):
    heading, *paths = (workdir / "suggestions.csv").read_text().splitlines()
    assert heading == "path"
    return list(map(Path, paths))


def test_every_class_comes_before_any_stranger():
    looks, labels = clusters([30, 20, 20, 10, 4], strangers=40)
    assert set(labels[suggestions.choose(looks, 8)]) == {0, 1, 2, 3, 4}


def test_shots_and_doubts_steer_the_choice():
    looks, labels = clusters([20, 20, 20])
    shots = looks.embeddings[[0, 20]]
    chosen = suggestions.choose(looks, 100, shots)
    assert labels[chosen[0]] == 2 and sorted(chosen) == sorted(set(range(60)) - {0, 20})
    for doubted in range(3):
        assert labels[suggestions.choose(looks, 1, looks.embeddings[::20], 1.0 * (labels == doubted))] == doubted


def test_first_pictures_from_a_dump(run_job, tiny_clip, tmp_path, monkeypatch):
    dump = tiny.write_classes(tmp_path / "dump", 4, seed=11)
    Image.open(dump / "red/0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(dump / "red/mirrored.png")
    shutil.copy(dump / "red/0.png", dump / "red/copy.png")
    (dump / "blue/bad.png").write_bytes(b"damaged")
    results = run_job("suggest", tmp_path / "out", clip=tiny_clip, images=dump, count=4)
    first = suggested(tmp_path / "out")
    assert {path.parent.name for path in first} == set(tiny.COLOURS) and results["num_unreadable"] == 1
    assert (tmp_path / "out/suggestions.html").read_text().count("<img") == 4
    assert run_job("suggest", tmp_path / "out", clip=tiny_clip, images=dump, count=50)["num_suggested"] == 16
    assert suggested(tmp_path / "out")[:4] == first

    (dump / "blue/bad.png").unlink()
    encoded = []
    monkeypatch.setattr(FeatureCache, "put", lambda self, key, entry, among=1: encoded.extend(entry))
    run_job("instant", tmp_path / "fit", clip=tiny_clip, data__root=dump)
    assert "levels" not in encoded

    monkeypatch.setattr(suggestions, "MOST_COMPARED", 2)
    assert sorted(suggestions.suggest(find_images(dump), 5, open_encoder(tiny_clip))) == [0, 17]


def test_a_model_passes_over_its_shots_and_strangers(run_job, tiny_clip, colours, tmp_path):
    run_job("instant", tmp_path / "fit", clip=tiny_clip, data__root=colours / "train")
    dump = shutil.copytree(colours, tmp_path / "dump")
    Image.fromarray(np.uint8(np.indices((36, 40)).sum(0) // 6 % 2 * 255)).save(dump / "stripes.png")
    run_job("suggest", tmp_path / "out", model=tmp_path / "fit", images=dump, count=100)
    chosen = suggested(tmp_path / "out")
    assert len(chosen) >= 20 and {path.relative_to(dump).parts[0] for path in chosen} == {"val", "test"}
