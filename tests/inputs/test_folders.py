import unicodedata

import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs import labelling
from imaginefsl_jax.inputs.datasets import open_dataset, open_images
from imaginefsl_jax.inputs.sources import separate_views


def labelled(images):
    return {image_id: images.classes[label] for image_id, label in zip(images.ids, images.labels, strict=True)}


def test_litter_nesting_and_extensions(write_pictures):
    wanted = {"cat/a.JPG": "cat", "cat/2020/may/b.jpeg": "cat", "dog/no extension": "dog", "dog/c.jpg_large": "dog"}
    litter = ["cat/._a.JPG", "__MACOSX/cat/._a.JPG", "cat/.ipynb_checkpoints/a.png", "dog/@eaDir/t.jpg", ".cache/x.png"]
    root = write_pictures(*wanted, *litter)
    for name in (".DS_Store", "README", "labels.csv", "cat/Thumbs.db", "cat/README.md", "dog/LICENSE"):
        (root / name).write_text("not a picture")
    data = open_dataset(root)
    assert (labelled(data.train), data.val, data.test) == (wanted, None, None)
    assert (data.templates, data.name) == (("a photo of a {}.",), root.name)


def test_a_wrapped_read_only_copy_is_the_same_set(write_pictures):
    root = write_pictures("zip/photos/photos/cat/a.png", "zip/photos/photos/dog/b.png", "zip/__MACOSX/photos/._x.png")
    inner = root / "zip/photos/photos"
    inner.chmod(0o555)
    assert open_dataset(root / "zip").train.fingerprint() == open_dataset(f"{inner}/").train.fingerprint()
    inner.chmod(0o755)


def test_links_are_followed_but_not_in_circles(write_pictures):
    root = write_pictures("set/cat/a.png", "elsewhere/dogs/b.png")
    (root / "set/dog").symlink_to(root / "elsewhere/dogs")
    (root / "set/cat/up").symlink_to("..")
    (root / "set/cat/c.png").symlink_to("a.png")
    (root / "elsewhere/dogs/back").symlink_to(root / "set")
    assert labelled(open_dataset(root / "set").train) == {"cat/a.png": "cat", "cat/c.png": "cat", "dog/b.png": "dog"}


@pytest.mark.parametrize(
    "train, val, test", [("Train", "valid", "TEST"), ("seg_train/seg_train", "validation", "test_set")]
)
def test_splits_share_one_class_list(write_pictures, train, val, test):
    decomposed = unicodedata.normalize("NFD", "crème")
    root = write_pictures(
        *(f"{train}/{label}/a.png" for label in ("10", "2", "Sea Lake", decomposed)),
        f"{val}/sea_lake/b.png",
        f"{test}/10/c.png",
        f"{test}/crème/d.png",
    )
    data = open_dataset(root)
    assert data.train.classes == data.val.classes == data.test.classes == ("2", "10", "crème", "Sea Lake")
    assert data.train.names == data.test.names == ("", "", "crème", "Sea Lake")
    assert (data.val.labels.tolist(), data.test.labels.tolist()) == ([3], [1, 2])


@pytest.mark.parametrize("train", ["train/a.png", "train/steam/a.png"])
def test_a_class_may_be_called_train(write_pictures, train):
    assert open_dataset(write_pictures("bus/a.png", train)).train.classes == ("bus", "train")


def test_what_is_left_out_is_said(write_pictures, said):
    root = write_pictures("train/cat/a.png", "train/dog/b.png", "train/cover.png", "train/dog/c.CR2", "test/d.png")
    (root / "train/empty").mkdir()
    data = open_dataset(root)
    assert (data.train.classes, len(data.train), data.test) == (("cat", "dog"), 2, None)
    for words in ("no pictures: empty", "c.CR2", "1 pictures of: no class", "test split"):
        assert sum(words in message for message in said) == 1


@pytest.mark.parametrize(
    "paths, message",
    [
        ([], "no pictures"),
        (["a.png", "b.png"], "no class folders"),
        (["cat/a.png"], "only the class 'cat'"),
        (["train/a.png", "test/b.png"], "no class folders"),
        (["train/cat/a.png", "train/dog/a.png", "test/dogs/a.png"], "test split.*meant to be 'dog'"),
        (["train/cat/a.png", "val/cat/a.png", "valid/cat/a.png"], "Both val and valid"),
    ],
)
def test_unusable_folders_are_explained(write_pictures, paths, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_pictures(*paths))


def test_a_mistyped_root_and_too_many_classes(write_pictures, monkeypatch):
    root = write_pictures("photos/a/1.png", "photos/b/1.png", "photos/c/1.png")
    with pytest.raises(UserError, match="Did you mean .*photos"):
        open_dataset(root / "fotos")
    monkeypatch.setattr(labelling, "MAX_CLASSES", 2)
    with pytest.raises(UserError, match="3 classes and the limit is 2"):
        open_dataset(root / "photos")


def test_a_base_set_of_views_with_one_missing(write_pictures, said):
    paths = [f"images/view{view}/{label}/0.png" for view in (1, 2, 10) for label in ("cat", "dog")]
    images = open_images(write_pictures(*paths[:3], paths[4].replace("png", "jpg"), paths[5], "contact_sheet.png"))
    assert (len(images), images.num_views, images.classes) == (2, 3, ("cat", "dog"))
    assert [images.source.views(record) for record in images.records] == [3, 2]
    assert images.source.name(0, 2).endswith("view10/cat/0.jpg")
    assert "contact_sheet.png" in said[0] and "1 of 2 captions" in said[1]
    separate = separate_views(images)
    assert separate.labels.tolist() == [0, 0, 0, 1, 1]
    assert separate.image(4).tobytes() == images.image(1, 1).tobytes()


def test_a_workdir_gives_its_images_and_not_its_rejects(write_pictures):
    root = write_pictures("images/view1/AC_DC-1f/0.jpg", "rejected/view1/AC_DC-1f/1.jpg", "sheets/a.jpg")
    (root / "config.json").write_text("{}")
    (root / "images/classnames.txt").write_text("AC_DC-1f\tAC/DC\n")
    assert open_images(root).with_classes(["Abba", "AC/DC"]).labels.tolist() == [1]


def test_a_base_set_needs_no_labels(write_pictures):
    images = open_images(write_pictures("a.png", "b.png"))
    assert (images.labels.tolist(), images.classes) == ([-1, -1], ())


def test_names_from_a_file(write_pictures):
    root = write_pictures("class_a/1.png", "class_b/1.png")
    (root / "names.csv").write_text("class_b,wren\nclass_a,owl")
    assert open_dataset(root, root / "names.csv").train.names == ("owl", "wren")


def test_the_fingerprint_notices_a_replaced_file(write_pictures):
    root = write_pictures(*(f"{n:02}.png" for n in range(70)))
    before = open_images(root).fingerprint()
    assert open_images(write_pictures("01.png", size=(13, 10))).fingerprint() != before
