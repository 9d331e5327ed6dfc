"""The field's fifteen benchmark layouts in miniature, TFDS, and buckets."""

import io
import json
import socket

import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_dataset, open_images
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS
from imaginefsl_jax.inputs.loader import check_pictures
from imaginefsl_jax.inputs.loose import find_images

TENCH, GOLDFISH, SHARK = "n01440764", "n01443537", "n01484850"


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("This test must not use the network.")

    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.mark.parametrize(
    "images, split, template",
    [
        ("caltech-101/101_ObjectCategories", "Caltech101", "a photo of a {}."),
        ("oxford_pets/images", "OxfordPets", "a photo of a {}, a type of pet."),
        ("stanford_cars", "StanfordCars", "a photo of a {}."),
        ("oxford_flowers/jpg", "OxfordFlowers", "a photo of a {}, a type of flower."),
        ("food-101/images", "Food101", "a photo of {}, a type of food."),
        ("sun397/SUN397", "SUN397", "a photo of a {}."),
        ("dtd/images", "DescribableTextures", "{} texture."),
        ("renamed/2750", "EuroSAT", "a centered satellite photo of {}."),
        ("ucf101/UCF-101-midframes", "UCF101", "a photo of a person doing {}."),
        ("mine/pictures", "Mine", "a photo of a {}."),
    ],
)
def test_coop_split_files(write_pictures, images, split, template):
    root = write_pictures(*(f"{images}/x/{n}.jpg" for n in range(5))) / images.split("/")[0]
    rows = [[f"x/{n}.jpg", label, ["zebra_finch", "ant"][label]] for n, label in enumerate([1, 0, 0, 1])]
    (root / f"split_zhou_{split}.json").write_text(json.dumps({"train": rows[:2], "val": rows[2:3], "test": rows[3:]}))
    data = open_dataset(root)
    assert (data.train.names, data.templates) == (("zebra finch", "ant"), (template,))
    assert [part.labels.tolist() for part in (data.train, data.val, data.test)] == [[1, 0], [0], [1]]
    assert (data.test.ids, data.layout, data.benchmark) == (["x/3.jpg"], "a split file", split != "Mine")
    check_pictures(data.test)


@pytest.mark.parametrize(
    "content, message",
    [
        ({"train": [["a.png", 0, "x"], ["gone.png", 1, "y"]]}, "gone.png"),
        ({"train": [["a.png", 0, "x"]], "test": [["a.png", 0, "y"]]}, "both 'x' and 'y'"),
        ({"train": [["a.png", "x"]]}, r"\[path, label, name\]"),
        ([], "not a split file"),
    ],
)
def test_faulty_split_files(write_pictures, content, message):
    root = write_pictures("a.png")
    (root / "split_zhou_X.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        open_dataset(root)


def test_aircraft(write_pictures):
    root = write_pictures(*(f"images/00{n}.jpg" for n in range(4)))
    (root / "variants.txt").write_text("707-320\nBAE 146-200\nF/A-18\n")
    for split, text in {"train": "000 F/A-18\n001 707-320", "val": "002 707-320", "test": "003 BAE 146-200"}.items():
        (root / f"images_variant_{split}.txt").write_text(text)
    data = open_dataset(root)
    assert data.train.names == ("707-320", "BAE 146-200", "F/A-18")
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([2, 0], [1])
    assert data.templates == ("a photo of a {}, a type of aircraft.",)


def test_imagenet_tests_on_its_validation_folder(write_pictures):
    root = write_pictures(*(f"imagenet/images/{s}/{c}/1.JPEG" for s in ("train", "val") for c in (TENCH, GOLDFISH)))
    (root / "imagenet/classnames.txt").write_text(f"{TENCH} tench, Tinca tinca\n{GOLDFISH} goldfish\n{SHARK} shark\n")
    data = open_dataset(root / "imagenet")
    assert (data.name, data.val, data.test.ids[0]) == ("imagenet", None, f"val/{TENCH}/1.JPEG")
    assert (data.train.names, data.benchmark) == (("tench, Tinca tinca", "goldfish"), True)


@pytest.mark.parametrize(
    "images, classes, name",
    [
        ("imagenetv2/imagenetv2-matched-frequency-format-val", ("0", "2"), "imagenet_v2"),
        ("imagenet-sketch/images", (TENCH, SHARK), "imagenet_sketch"),
        ("imagenet-adversarial/imagenet-a", (TENCH, SHARK), "imagenet_a"),
        ("imagenet-rendition/imagenet-r", (TENCH, SHARK), "imagenet_r"),
    ],
)
def test_imagenets_test_sets(write_pictures, images, classes, name):
    root = write_pictures(*(f"{images}/{label}/1.jpg" for label in classes))
    (root / images / "README.txt").write_text("About this set")
    data = open_dataset(root / images.split("/")[0])
    assert (data.name, len(data.train), data.test.classes) == (name, 0, (TENCH, SHARK))
    assert data.test.names == ("tench", "great white shark")
    assert data.test.with_classes([TENCH, GOLDFISH, SHARK]).labels.tolist() == [0, 2]


def test_a_benchmark_is_known_by_its_class_folders(write_pictures):
    table = KNOWN_SETS["eurosat"].classes()
    root = write_pictures(*(f"{label}/1.jpg" for label in table))
    assert open_dataset(root).templates == ("a centered satellite photo of {}.",)
    assert open_images(root).with_classes(list(table.values())).labels.tolist() == list(range(10))


@pytest.mark.parametrize(
    "folder, count, benchmark",
    [
        ("mine", 12, False),
        ("mine", 37, True),
        ("oxford_pets", 10, False),
        ("oxford_pets", 30, True),
        ("dtd", 37, False),
    ],
)
def test_a_users_folder_that_resembles_a_benchmark_is_not_one(write_pictures, folder, count, benchmark):
    breeds = list(KNOWN_SETS["oxford_pets"].classes())[:count]
    root = write_pictures(*(f"{folder}/{label}/1.jpg" for label in breeds))
    assert open_dataset(root / folder).benchmark is benchmark


def test_tfds(tmp_path, monkeypatch, offline):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    class TwoShades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["dark_grey", "pale"])}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {split: self._generate_examples(split) for split in ("train", "validation", "test")}

        def _generate_examples(self, split):
            for n in range(6):
                stream = io.BytesIO()
                Image.new("RGB", (8, 8), (200 * (n % 2),) * 3).save(stream, "JPEG")
                yield n, {"image": stream.getvalue(), "label": -1 if split == "test" else n % 2}

    builder = TwoShades(data_dir=tmp_path / "tfds", file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    for root in ("tfds:two_shades", builder.data_dir):
        data = open_dataset(root)
        assert (data.train.names, len(data.val), data.test) == (("dark grey", "pale"), 6, None)
        assert [data.train.image(n).getpixel((0, 0))[0] for n in range(6)] == (200 * data.train.labels).tolist()
    with pytest.raises(UserError, match="tfds build absent --file_format=array_record"):
        open_dataset("tfds:absent")


@pytest.mark.parametrize("tensorflow", [False, True])
def test_a_bucket(write_pictures, monkeypatch, offline, tensorflow):
    from etils.epath import backend, gpath
    from fsspec.implementations.memory import MemoryFileSystem

    class Bucket(MemoryFileSystem):
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs://"))

        def walk(self, *args, **kwargs):
            for top, folders, files in super().walk(*args, **kwargs):
                yield top, folders, [*files, ""]  # A folder that was made in the console has a marker.

    class LikeTensorFlow(type(backend.fsspec_backend)):
        def fs(self, path):
            return bucket

        def walk(self, *args, **kwargs):
            for top, folders, files in super().walk(*args, **kwargs):
                yield top, [f"{name}/" for name in folders], files

    root, bucket = write_pictures("train/cat/a.png", "train/dog/b.png", "test/dog/c.png"), Bucket()
    bucket.store, bucket.pseudo_dirs = {}, [""]
    for path in root.rglob("*.png"):
        bucket.pipe(f"gs://bucket/set/{path.relative_to(root)}", path.read_bytes())
    monkeypatch.setattr(gpath._GPath, "_backend", LikeTensorFlow() if tensorflow else backend.fsspec_backend)
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: bucket)
    remote, local = open_dataset("gs://bucket/set"), open_dataset(root)
    assert (remote.train.ids, remote.test.labels.tolist()) == (local.train.ids, [1])
    np.testing.assert_array_equal(remote.test.image(0), local.test.image(0))
    assert find_images("gs://bucket/set/test").ids == ["gs://bucket/set/test/dog/c.png"]
    assert (remote.layout, remote.train.classes) == ("split folders", ("cat", "dog"))
    bucket.pipe("gs://bucket/set/train/labels.csv", b"id,label\na,kitten\nb,puppy")
    assert open_dataset("gs://bucket/set/train/labels.csv").train.ids == ["cat/a.png", "dog/b.png"]
