import json
import types

import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax import cli
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ValueRange
from imaginefsl_jax.inputs import packed
from imaginefsl_jax.inputs.datasets import open_dataset, open_images
from imaginefsl_jax.inputs.loader import check_pictures, training_batches
from imaginefsl_jax.inputs.value_range import find_value_range, with_value_range


def write(root, paths, size=(24, 16)):
    for number, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (10 * number, 100, 50)).save(root / path)
    return root


def pack(root, workdir, *more):
    flags = [f"--config.data.root={root}", f"--workdir={workdir}", "--config.images_per_shard=2", *more]
    return cli.main(["--config=pack", *flags])


@pytest.fixture
def views(tmp_path):
    paths = [f"view{view}/{label}/{n}.png" for view in (1, 2, 3) for label in ("cat", "sea_lion") for n in range(3)]
    return write(tmp_path / "views", paths)


def test_small_pictures_train_exactly_as_the_folder_does(views, tmp_path):
    (views / "view2/cat/1.png").unlink()
    assert pack(views, tmp_path / "out") == 0
    before, after = open_images(views), open_images(tmp_path / "out")
    assert (after.ids, after.classes, after.names, after.num_views) == (before.ids, before.classes, before.names, 3)
    options = {"batch_size": 24, "size": 8, "area": (0.3, 1), "seed": 0, "views": 2}
    one, other = (next(training_batches(images, **options)) for images in (before, after))
    for key in one:
        np.testing.assert_array_equal(one[key], other[key])


def test_splits_are_kept_and_large_pictures_shrink(tmp_path):
    root = write(tmp_path / "dtd", ["train/a/1.jpg", "train/b/1.png", "test/b/2.jpg"], size=(96, 64))
    assert pack(root, tmp_path / "out", "--config.side=16") == 0
    data = open_dataset(tmp_path / "out")
    assert (data.templates, data.val, data.test.labels.tolist()) == (("{} texture.",), None, [1])
    assert data.train.image(0).size == data.train.image(1).size == (24, 16)
    np.testing.assert_allclose(data.test.image(0).getpixel((3, 3)), (20, 100, 50), atol=3)


def test_a_damaged_picture_is_recorded_and_left_out(views, tmp_path):
    (views / "view1/cat/0.png").write_bytes(b"")
    assert pack(views, tmp_path / "out") == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert (results["num_images"], results["num_pictures"]) == (6, 17)
    assert results["damaged"] == [str(views / "view1/cat/0.png")]
    check_pictures(open_images(tmp_path / "out"))


def test_an_interrupted_job_writes_only_what_is_left(views, tmp_path, monkeypatch):
    written, write_shard = [], packed.write_shard

    def fail_once(path, records):
        written.append(path[-18:-13])
        if len(written) == 2:
            raise UserError("Interrupted.")
        write_shard(path, records)

    monkeypatch.setattr(packed, "write_shard", fail_once)
    assert pack(views, tmp_path / "out") != 0
    with pytest.raises(UserError, match="no pictures"):
        open_images(tmp_path / "out")
    assert pack(views, tmp_path / "out") == 0
    assert written == ["00000", "00001", "00001", "00002"]
    assert len(open_images(tmp_path / "out")) == 6


def test_a_lost_shard_and_a_newer_format_are_named(views, tmp_path):
    pack(views, tmp_path / "out")
    (tmp_path / "out/shards/train-00001.array_record").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"train-00001\.array_record: the shard is missing or damaged"):
        check_pictures(open_images(tmp_path / "out"))
    (tmp_path / "out/pack.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="newer release"):
        open_images(tmp_path / "out")


def test_packing_into_the_source_is_refused(views):
    assert pack(views, views) != 0
    assert pack(views / "view1", views) != 0
    assert pack(views, views / "view1" / "cat") != 0
    assert not list(views.rglob("*.json"))


def test_deep_pictures_keep_their_values(tmp_path):
    for label, peak, side in (("bright", 4000, 64), ("dim", 1000, 64), ("small", 1000, 16)):
        (tmp_path / "deep" / label).mkdir(parents=True)
        Image.fromarray((np.tri(side) * peak).astype(np.uint16)).save(tmp_path / "deep" / label / "0.png")
    assert pack(tmp_path / "deep", tmp_path / "out", "--config.side=16") == 0
    images = open_images(tmp_path / "out")
    assert find_value_range(images) == find_value_range(open_images(tmp_path / "deep")) == ValueRange(0, 4095)
    scaled = with_value_range(images, ValueRange(0, 4095))
    assert [scaled.image(n).getpixel((0, 15))[0] for n in range(3)] == [249, 62, 62]
    assert {scaled.image(n).size for n in range(3)} == {(16, 16)}


def test_a_packs_fingerprint_and_keys_follow_its_shards(views, tmp_path):
    pack(views, tmp_path / "out")
    images = open_images(tmp_path / "out")
    fingerprint, keys = images.fingerprint(), images.content_keys()
    assert len(set(keys) - {None}) == 6
    packed.write_shard(str(tmp_path / "out/shards/train-00001.array_record"), [b"other"] * 6)
    assert images.fingerprint() != fingerprint
    assert [old == new for old, new in zip(keys, images.content_keys(), strict=True)] == [1, 1, 0, 0, 1, 1]


def test_windows_is_told_that_it_has_no_array_record(views, tmp_path, monkeypatch, capsys):
    assert pack(views, tmp_path / "out") == 0
    monkeypatch.setattr(packed, "sys", types.SimpleNamespace(platform="win32"))
    for root in (tmp_path / "out", "tfds:mnist"):
        with pytest.raises(UserError, match="no Windows build"):
            open_images(root)
    assert pack(views, tmp_path / "other") == 1 and "no Windows build" in capsys.readouterr().err
    assert not (tmp_path / "other").exists()
