"""Folders that are not classes: splits, parts, masks and our own output."""

import json
import logging
import random

import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs import listing, packed
from imaginefsl_jax.inputs.datasets import open_dataset, open_images, open_splits

WORKDIR = json.dumps({"format_version": 1, "settings": {"name": "instant"}})


@pytest.fixture
def tree(write_pictures):
    """Writes one picture in each of the folders, which are separated by spaces."""
    return lambda folders: write_pictures(*(f"{name}/{n}.png" for n, name in enumerate(folders.split())))


def summary(data):
    return {
        split: " ".join(images.classes[label] for label in sorted(images.labels))
        for split, images in data.splits().items()
    }


@pytest.mark.parametrize(
    "folders, expected, warning",
    [
        ("cat dog test/cat test/dog", {"train": "cat dog", "test": "cat dog"}, None),
        ("cat dog Val/dog test/cat", {"train": "cat dog", "val": "dog", "test": "cat"}, None),
        ("bus train/steam test/bus test/train", {"train": "bus train", "test": "bus train"}, "not as a split"),
        ("train/cat train/dog test1/cat", {"train": "cat dog", "test": "cat"}, None),
        ("train2017/cat train2017/dog val2017/cat", {"train": "cat dog", "val": "cat"}, None),
        ("train_pets/cat train_pets/dog eval_pets/cat", {"train": "cat dog", "val": "cat"}, None),
        ("train/cat train/dog test1/cat test2/cat", {"train": "cat dog"}, "test1, test2"),
        ("train/cat train/dog train_old/cat test/dog", {"train": "cat dog", "test": "dog"}, "train_old"),
        ("train/cat train/dog unlabeled", {"train": "cat dog"}, "unlabeled"),
        ("cat dog no_label", {"train": "cat dog"}, "no_label"),
        ("cat dog unknown _unknown", {"train": "cat dog unknown"}, "_unknown"),
        ("cat/images cat/masks dog/images dog/masks", {"train": "cat dog"}, "2 masks"),
        ("images/cat images/dog masks/cat masks/dog", {"train": "cat dog"}, "masks"),
        ("mask no_mask", {"train": "mask no_mask"}, None),
        ("valid invalid", {"train": "invalid valid"}, "not as a split"),
        ("toy_train test_tube car", {"train": "car test_tube toy_train"}, None),
        ("cat/2020 cat/2021 dog/2020 dog/2021", {"train": "cat cat dog dog"}, None),
        ("cat/manx cat/rex dog/pug", {"train": "cat cat dog"}, None),
        ("0-5 0.5 A A-", {"train": "0-5 0.5 A A-"}, None),
        ("sea_lake sea-lake", {"train": "sea-lake sea_lake"}, "separate classes"),
    ],
)
def test_trees_that_are_read(tree, said, folders, expected, warning):
    assert summary(open_dataset(tree(folders))) == expected
    assert said and all(warning in message for message in said) if warning else not said


@pytest.mark.parametrize(
    "folders, message",
    [
        ("train valid", "no class folders"),
        ("train test1", "no class folders"),
        ("train/images valid/images", "no class folders"),
        ("cars_train cars_test", "no class folders"),
        ("cat dog test", "test is named like a split"),
        ("val/cat val/dog test/cat", "no train/"),
        ("train1/cat train2/dog", "could be the training split"),
        ("train/cat train/dog extra", "If it is the training split"),
        ("train/cat train/dog train/test/cat val/cat", "test holds cat"),
        ("part_1 part_2", "part_1, part_2, named like parts"),
        ("fold1/cat fold1/dog fold2/cat fold2/dog", "same subfolders"),
        ("PetsPart1 PetsPart2", "named like parts"),
        ("images thumbnails", "named like parts"),
        ("graz/cat graz/dog linz/cat linz/dog", r"same subfolders \(cat, dog\)"),
        ("cat dog backup/cat backup/dog", "backup holds cat, dog"),
        ("cat/train cat/test dog/train dog/test", "splits inside them"),
        ("images masks", "only the class 'images'"),
        ("train/good test/good test/crack ground_truth/crack", "only one class, 'good', and test has the rest: crack"),
        ("train/A train/B test/A-", "not among the 2 expected"),
    ],
)
def test_trees_that_are_refused(tree, folders, message):
    with pytest.raises(UserError, match=message):
        open_dataset(tree(folders))


def test_pretraining_takes_unclear_folders_without_labels(tree, said):
    root = tree("part_1 part_2")
    for images in (open_images(root), open_splits(root)[0]["train"]):
        assert (images.ids, images.classes) == (["part_1/0.png", "part_2/1.png"], ())
    assert "without labels" in said[0]


def test_masks_beside_the_classes(write_pictures):
    with pytest.raises(UserError, match="masks of the other pictures"):
        open_dataset(write_pictures("cat/a.jpg", "dog/b.jpg", "masks/a.png", "masks/b.png"))
    assert open_dataset(write_pictures("masks/venetian.png")).train.classes == ("cat", "dog", "masks")


def test_masks_that_are_named_after_their_pictures(write_pictures, said):
    kept = ["cat/a.png", "dog/b.png", "dog/gas_mask.png", "dog/dog/c.png"]
    root = write_pictures(*kept, "cat/a_mask.png", "cat/a_mask_1.png", "dog/dog GT/c.png")
    assert (open_dataset(root).train.ids, "3 masks" in said[0]) == (sorted(kept), True)


@pytest.mark.parametrize(
    "file, text",
    [
        ("train/labels/0.txt", "1 0.5 0.5 0.8 0.8"),
        ("train/_annotations.csv", "filename,class,xmin\n0.png,cat,3"),
        ("train/_annotations.coco.json", "{}"),
        ("train/images/0.xml", "<annotation><object><bndbox/></object><bndbox></bndbox></annotation>"),
    ],
)
def test_a_detection_set_is_named(tree, file, text):
    root = tree("train/images valid/images")
    (root / file).parent.mkdir(exist_ok=True)
    (root / file).write_text(text)
    with pytest.raises(UserError, match="boxes, not classes"):
        open_dataset(root)


def test_a_list_of_splits_that_is_not_read_is_named(tree, said):
    root = tree("images/cat images/dog")
    (root / "train_test_split.txt").write_text("1 1\n2 0")
    assert summary(open_dataset(root)) == {"train": "cat dog"}
    assert "train_test_split.txt is not read, so all 2 pictures" in said[0]


@pytest.mark.parametrize(
    "folders, link",
    [
        ("cat dog", "bird"),
        ("cat/a cat/b", "bird"),
        ("train/cat train/dog test/cat", "train/bird"),
        ("cat dog", "bird/x"),
    ],
)
def test_a_class_that_cannot_be_opened(tree, folders, link):
    root = tree(folders)
    (root / link).parent.mkdir(exist_ok=True)
    (root / link).symlink_to(root / "not mounted")
    with pytest.raises(UserError, match="Cannot open bird"):
        open_dataset(root)


@pytest.mark.parametrize(
    "file, kind", [("0.dcm", "DICOM"), ("IM01", "DICOM"), ("0.CR2", "camera raw"), ("0.nii.gz", "NIfTI")]
)
def test_unsupported_formats_are_named(tmp_path, tree, file, kind):
    (tmp_path / "bird").mkdir()
    (tmp_path / "bird" / file).write_bytes(bytes(128) + b"DICM")
    with pytest.raises(UserError, match=f"no pictures.*{kind} files are not supported"):
        open_images(tmp_path)
    with pytest.raises(UserError, match=f"in bird: {kind} files are not supported"):
        open_dataset(tree("cat dog"))


def test_our_own_output_is_passed_over(tree, said):
    root = tree("cat dog runs/a/sorted/cat runs/a/sorted/dog runs/a/sorted/_unknown out/images cat/out saved")
    for workdir in ("runs/a", "out", "cat/out"):
        (root / workdir / "config.json").write_text(WORKDIR)
    (root / "saved/model.json").write_text('{"format_version": 1, "kind": "instant"}')
    (root / "dog/config.json").write_text('{"settings": "of a camera"}')
    (root / "runs/a/predictions.csv").write_text("path,label\n../../cat/0.png,cat\n../../dog/1.png,dog")
    assert open_dataset(root).train.ids == ["cat/0.png", "dog/1.png"]
    assert len(said) == 1 and "cat/out, out, runs/a, saved" in said[0]
    assert listing.list_pictures(str(root)) == ["cat/0.png", "dog/1.png"]
    assert summary(open_dataset(root / "runs/a/sorted")) == {"train": "cat dog"}
    assert len(open_images(root / "out")) == 1
    with pytest.raises(UserError, match="is a workdir"):
        open_dataset(root / "runs/a")


def test_a_pack_hides_no_pictures(tree, said):
    root = tree("ph/train/cat ph/train/dog")
    shard = {"file": "shards/0", "ids": ["cat/0.png", "dog/1.png"], "labels": [0, 1], "views": [1, 1]}
    index = packed.index_of(open_images(root), "dtd", {"train": [shard]})
    for folder in ("ph", "zip/pack"):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "config.json").write_text(WORKDIR)
        (root / folder / packed.INDEX).write_text(json.dumps(index))
    alone = open_dataset(root / "zip")
    assert (alone.layout, alone.benchmark, said) == ("a pack", False, [])
    assert summary(open_dataset(tree("ph/train/owl") / "ph")) == {"train": "cat dog owl"}
    assert "not the pack" in said[0]
    (root / "zip/pack/mine.png").write_bytes(b"")
    with pytest.raises(UserError, match="a pack and also other pictures, such as mine.png"):
        open_dataset(root / "zip/pack")


def test_what_was_read_is_said_once(tree, caplog):
    root = tree("train/cat train/cat train/dog test/dog")
    with caplog.at_level(logging.INFO, "imaginefsl_jax"):
        open_dataset(root)
    assert caplog.messages == [
        f"Read {root} as split folders: 2 classes.\n"
        "  train: 3 pictures (cat: 2, dog: 1)\n  test: 1 picture (cat: 0, dog: 1)"
    ]


SPLITS = ["train", "Training", "train_set", "train2", "val", "valid", "validation", "dev", "eval"]
SPLITS += ["test", "TEST", "test1", "test_2", "Test Data", "holdout"]
OTHERS = ["cat", "dog", "owl", "images", "extra", "no_label"]


def random_folders(rng, depth):
    folders = []
    for name in {rng.choice(rng.choice([SPLITS, OTHERS])): None for _ in range(rng.randint(1, 4))}:
        shape = rng.random()
        inner = ["cat", "dog"] if shape < 0.4 else random_folders(rng, depth - 1) if depth and shape < 0.6 else [""]
        folders += [f"{name}/{rest}" for rest in inner]
    return folders


def test_no_split_becomes_a_class_unannounced_and_no_picture_goes_unsaid(tmp_path, said):
    outcomes = {"read": 0, "refused": 0}
    for seed in range(600):
        root, paths = tmp_path / str(seed), []
        for number, folder in enumerate(random_folders(random.Random(seed), 2)):
            (root / folder).mkdir(parents=True, exist_ok=True)
            paths.append(root / folder / f"{number}.png")
            paths[-1].touch()
        said.clear()
        try:
            data = open_dataset(root)
        except UserError:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        announced = " ".join(message for message in said if "not as a split" in message)
        assert all(label in announced for label in data.train.classes if label in SPLITS), seed
        read = [images.source.name(record, 0) for images in data.splits().values() for record in images.records]
        assert len(read) == len(set(read)), seed
        assert len(read) == len(paths) or any("Leaving out" in message for message in said), seed
    assert min(outcomes.values()) > 100
