import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_dataset, open_images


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


def read(root, text, name="x.csv", **options):
    (root / name).write_text(text, "utf-8")
    return open_dataset(root, **options)


def labels(images):
    return [images.classes[label] for label in images.labels]


@pytest.mark.parametrize(
    "text",
    [
        "image_id,cat,dog\na,1,0\nc,1,0\né,0,1",
        "filename, cat, dog, width\na.png, 1.0, 0.0, 12\nc.png, 1.0, 0.0, 12\né.png, 0.0, 1.0, 12",
        "image;cat;dog\na;TRUE;FALSE\nc;TRUE;FALSE\né;FALSE;TRUE",
        "id,image,label\n1,/data/upload/1/a.png,cat\n2,/data/upload/1/0a1b2c3d-c.png,cat\n3,/data/upload/1/é.png,dog",
        "url,label\nhttps://x.invalid/a.png?v=1,cat\nhttps://x.invalid/c.png,cat\nhttps://x.invalid/%C3%A9.png,dog",
        "path,label\nold/a.png,cat\nold/c.png,cat\nold/é.png,dog",
        "Bild,Klasse\na,cat\nc,cat\né,dog",
        "a,cat\nc,cat\né,dog",
        "path,labels\na.png,['cat']\nc.png,cat\né.png,['dog']",
        "path,label,dataset\na.png,cat,vienna\nc.png,cat,graz\né.png,dog,vienna",
    ],
)
def test_tables_as_other_tools_write_them(root, text):
    data = read(root, text)
    assert (data.train.ids, labels(data.train)) == ([f"images/{n}.png" for n in "acé"], ["cat", "cat", "dog"])
    assert (data.layout, data.val, data.test) == ("a table", None, None)


@pytest.mark.parametrize(
    "heading, train, test",
    [("Usage", "Training", "PublicTest"), ("phase", "train", "test"), ("is_train", "1", "0")],
)
def test_a_column_of_splits_under_any_heading(root, heading, train, test):
    data = read(root, f"path,kind,{heading}\na.png,cat,{train}\né.png,dog,{train}\nc.png,cat,{test}")
    assert (labels(data.train), data.test.ids) == (["cat", "dog"], ["images/c.png"])


@pytest.mark.parametrize(
    "text, message",
    [
        ("image,cat,dog\na,1,0\nc,1,1", "line 3 gives one picture several labels: cat, dog"),
        ("path,label\na.png,cat\nc.png,cat|dog", "line 3 .* several labels"),
        ('path,label\na.png,cat\né.png,dog\nc.png,"cat, dog"', "line 4 .* several labels"),
        ("path,labels\na.png,cat\né.png,dog\nc.png,cat dog", "line 4 .* several labels"),
        ("path,tags\na.png,clear road\né.png,haze road\nc.png,clear water", "line 2 .* several labels"),
        ("path,label\na.png,\"['cat', 'dog']\"", "line 2 .* several labels"),
        ("image,cat,dog\na,1,0\nc,x,0\né,0,1", "line 3: cat must be 0 or 1, not 'x'"),
        ("image,dx,male,female\na,nv,1,0\nc,nv,0,1\né,mel,0,1\nd,mel,0,1", "which column"),
        ("path,label,label\na.png,cat,dog\nc.png,dog,cat", "which column"),
        ("filename,class,xmin\na.png,cat,1\na.png,dog,5", "boxes, not classes"),
        ("path,species,breed\na.png,cat,manx\nc.png,cat,rex", "columns are: path, species, breed.*data.label_column"),
        ("file_name,text\na.png,a cat\nc.png,a dog", "which column"),
        ("path,usage\na.png,train\nc.png,test", "which column"),
        ("path,label,use\na.png,cat,train\né.png,dog,test\nc.png,cat,tets", "line 4.*'tets'"),
        ("path,label\n/x/one/a.png,cat\n/x/two/a.png,cat\nc.png,dog", "not in .*/x/two/a.png"),
    ],
)
def test_tables_that_are_refused(root, text, message):
    with pytest.raises(UserError, match=message):
        read(root, text)


def test_labels_that_only_look_like_several_or_like_one(write_pictures):
    names = ["sea", "lion", "sea lion", "tench, a fish", "grade A", "grade A-", "0-5", "0.5"]
    root = write_pictures(*(f"{n}.png" for n in range(8)))
    assert labels(read(root, "\n".join(f"{n}.png\t{name}" for n, name in enumerate(names))).train) == names


@pytest.mark.parametrize("folders", [("x_part_1", "x_part_2"), ("vienna", "graz")])
def test_a_table_overrules_folders_that_are_not_its_classes(write_pictures, folders):
    root = write_pictures(*(f"{folders[n // 2]}/I{n}.jpg" for n in range(4)))
    rows = [f"L{n},I{n},{dx},50.0" for n, dx in enumerate(["nv", "mel", "nv", "mel"])]
    with pytest.raises(UserError, match="columns are: lesion_id, image_id, dx, age.*data.label_column"):
        read(root, "\n".join(["lesion_id,image_id,dx,age", *rows]))
    with pytest.raises(UserError, match="'diagnosis'.*columns are"):
        open_dataset(root, label_column="diagnosis")
    for images in (open_dataset(root, label_column="DX").train, open_images(root, "dx")):
        assert {path[-5]: label for path, label in zip(images.ids, labels(images), strict=True)} == dict(
            zip("0123", ["nv", "mel", "nv", "mel"], strict=True)
        )


@pytest.mark.parametrize(
    "text",
    [
        "path,label\n0.png,0\n1.png,0\n2.png,1\n3.png,1",
        "path,label\n0.png,cat\n1.png,dog\n2.png,dog\n3.png,dog",
        "path,width\n0.png,640\n1.png,480\n2.png,640\n3.png,480",
        "id,class\n0,cat\n1,dog",
        'path,label\n0.png,"cat',
    ],
)
def test_class_folders_stand_against_a_table_that_does_not_contradict_them(write_pictures, text):
    root = write_pictures("cat/0.png", "cat/1.png", "dog/2.png", "dog/3.png")
    assert labels(read(root, text).train) == ["cat", "cat", "dog", "dog"]


@pytest.mark.parametrize(
    "name, text",
    [
        ("_classes.csv", "filename, cat, dog\n0.jpg, 0, 1\n1.jpg, 1, 0"),
        ("metadata.csv", "file_name,label\n0.jpg,dog\n1.jpg,cat"),
        ("metadata.jsonl", '{"file_name": "0.jpg", "label": "dog"}\n\n{"label": "cat", "file_name": "1.jpg"}\n'),
    ],
)
@pytest.mark.parametrize("inner", ["", "images/"])
def test_a_table_inside_each_split(write_pictures, name, text, inner):
    root = write_pictures(*(f"{split}/{inner}{n}.jpg" for split in ("train", "valid") for n in range(2)))
    for split in ("train", "valid"):
        (root / split / name).write_text(text)
    data = open_dataset(root)
    assert (labels(data.train), labels(data.val), data.test) == (["dog", "cat"], ["dog", "cat"], None)
    assert data.val.ids == [f"valid/{inner}0.jpg", f"valid/{inner}1.jpg"]
    assert data.val.source.name(0, 0) == str(root / data.val.ids[0])


def test_following_the_advice_on_a_list_of_annotations(write_pictures, said):
    root = write_pictures("train/cat/images/0.jpg", "train/dog/images/0.jpg", "val/images/v.jpg")
    (root / "val/val_annotations.txt").write_text("v.jpg\tdog\t0\t0\t31\t31")
    assert open_dataset(root).val is None
    assert "val_annotations.txt" in said[0] and "val/labels.csv with the headings path,label" in said[0]
    assert labels(read(root, "path,label\nv.jpg,dog", "val/labels.csv").val) == ["dog"]


def test_ids_that_a_spreadsheet_took_for_numbers(write_pictures):
    train = read(write_pictures("007.png", "010.png"), "id,label\n7,cat\n10.0,dog").train
    assert (train.ids, labels(train)) == (["007.png", "010.png"], ["cat", "dog"])


def test_what_a_table_leaves_out_is_said(root, said):
    (root / "test.csv").write_text("image_id\nc")
    (root / "sample_submission.csv").write_text("image_id,cat,dog\nc,1,0")
    assert labels(read(root, "image_id,cat,dog\na,1,0\né,0,1", "train.csv").train) == ["cat", "dog"]
    assert "test.csv, which has no labels" in said[0] and "images/c.png" in said[1]


def test_two_tables_and_bad_json_lines(root):
    with pytest.raises(UserError, match="line 2 is not valid JSON"):
        read(root, '{"path": "a.png", "label": 1}\n{path', "x.jsonl")
    assert labels(read(root, '{"path": "a.png", "label": 1}\n{"path": "c.png", "label": 0}', "x.jsonl").train) == list(
        "10"
    )
    with pytest.raises(UserError, match="Several tables.*x.csv, x.jsonl"):
        read(root, "path,label\na.png,cat\nc.png,dog")


@pytest.mark.parametrize(
    "name, kind", [("x.xlsx", "Excel"), ("x.XLS", "Excel"), ("x.ods", "OpenDoc"), ("x.parquet", "Parquet")]
)
def test_a_table_that_is_not_text_is_named(root, name, kind):
    (root / name).write_bytes(b"PK\3\4\0\0")
    for source in (root, root / name):
        with pytest.raises(UserError, match=f"{name} is an? {kind}.*Save it as CSV"):
            open_dataset(source)


def test_a_table_for_one_split_beside_class_folders(write_pictures, said):
    root = write_pictures("train/cat/a.png", "train/dog/b.png", *(f"test/{n}.png" for n in range(4)))
    assert read(root, "file,label\n0.png,cat\n1.png,dog\n2.png,cat\n3.png,dog", "test.csv").test is None
    assert "test.csv is not read" in said[1]
    (root / "test.csv").rename(root / "test/test.csv")
    assert labels(open_dataset(root).test) == ["cat", "dog", "cat", "dog"]
