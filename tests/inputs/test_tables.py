import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_dataset


@pytest.fixture
def root(write_pictures):
    return write_pictures("images/a.png", "images/é.png", "images/c.png")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimages/a.png,cat\nimages/é.png,dog\nimages/c.png,cat",
        "images/c.png,cat\nimages/a.png,cat\nimages/é.png,dog",
        "cat\timages/a.png\ndog\timages/é.png\ncat\timages/c.png",
        "My photos;;\r\n;;\r\nNo;Class;File Name\r\n1;cat ;images\\a.png\r\n2;dog;./images/É.PNG\r\n3;cat;c.png\r\n",
        "id,breed\na,cat\né,dog\nc,cat\na,cat\nunseen,",
        "path,label\nC:\\me\\images\\a.png,cat\n/home/me/images/é.png,dog\nimages/c.png,cat",
    ],
)
def test_ways_to_write_one_table(root, text):
    (root / "labels.csv").write_bytes(text.encode("cp1252"))
    for source in (root, root / "labels.csv"):
        train = open_dataset(source).train
        assert (train.ids, train.classes) == (["images/a.png", "images/c.png", "images/é.png"], ("cat", "dog"))
        assert train.labels.tolist() == [0, 0, 1]


def test_a_split_column_and_two_spellings(root):
    (root / "x.csv").write_text("file,label,split\na.png,Cat,train\né.png,dog,Train\nc.png,cat,test", "utf-8")
    data = open_dataset(root)
    assert (data.train.classes, data.test.ids, data.test.labels.tolist()) == (("Cat", "dog"), ["images/c.png"], [0])


def test_a_table_for_each_split(write_pictures):
    root = write_pictures("train/1.png", "train/2.png", "test/1.png", "val/1.png")
    (root / "train.csv").write_text("image,label\n1.png,cat\n2.png,dog")
    (root / "val.csv").write_text("image,label\n1.png,dog")
    (root / "test.csv").write_text("image\n1.png")
    data = open_dataset(root)
    assert (data.train.ids, data.val.ids, data.test) == (["train/1.png", "train/2.png"], ["val/1.png"], None)


@pytest.mark.parametrize(
    "text, message",
    [
        ("path,label\na.png,cat\ngone.png,dog", "1 of 2 pictures.*gone.png"),
        ("path,label\nother/a.png,cat\nc.png,dog", "other/a.png"),
        ("path,label\na.png,cat\na.png,dog", "line 3.*both 'cat' and 'dog'"),
        ("path,label\na.png,cat, tabby", "line 2.*quotes"),
        ("path,label,split\na.png,cat,later", "line 2.*'later'"),
        ("a.png,cat,3", "headings path,label"),
        ("path,label", "no training pictures"),
    ],
)
def test_ambiguous_tables(root, text, message):
    (root / "x.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        open_dataset(root / "x.csv")
