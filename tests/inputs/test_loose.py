import io

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.loose import find_images, images_from_items, labelled_items


@pytest.fixture
def root(write_pictures, monkeypatch):
    root = write_pictures("p/b.png", "p/a [1].JPG", "p/deep/c.png", "p/._b.png", "p/__MACOSX/d.png")
    (root / "p/notes.txt").write_text("no")
    monkeypatch.chdir(root)
    return root


@pytest.mark.parametrize(
    "pattern, ids",
    [
        ("p/", ["p/a [1].JPG", "p/b.png", "p/deep/c.png"]),
        ("p/*", ["p/a [1].JPG", "p/b.png", "p/deep/c.png"]),
        ("./p/**/*.png", ["./p/b.png", "./p/deep/c.png"]),
        ("p/a [1].JPG", ["p/a [1].JPG"]),
    ],
)
def test_files_folders_and_globs(root, pattern, ids):
    images = find_images(pattern)
    assert (images.ids, images.image(0).size) == (ids, (12, 10))


@pytest.mark.parametrize("pattern, message", [("p/*.gif", "no pictures in"), ("p/b.pn", "Did you mean p/b.png")])
def test_nothing_found(root, pattern, message):
    with pytest.raises(UserError, match=message):
        find_images(pattern)


def test_a_folder_without_pictures_says_what_it_has(root):
    (root / "scans").mkdir()
    (root / "scans/a.dcm").write_bytes(b"")
    with pytest.raises(UserError, match="no pictures in scans.*DICOM"):
        find_images("scans")


def test_a_glob_enters_a_workdir_only_if_it_names_it(root, caplog):
    (root / "p/deep/config.json").write_text('{"format_version": 2, "settings": {}}')
    assert find_images("p/*").ids == ["p/a [1].JPG", "p/b.png"]
    assert find_images("**/*.png").ids == ["p/b.png"]
    assert "Leaving out output of imaginefsl in **/*.png: p/deep." in caplog.text
    assert find_images("p/deep/*.png").ids == ["p/deep/c.png"]


def test_every_kind_of_item_gives_the_same_pixels(root):
    path = root / "p/b.png"
    pixels = np.asarray(Image.open(path))
    images = images_from_items(["p/b.png", path, Image.open(path), pixels, path.read_bytes()])
    assert images.ids == ["p/b.png", str(path), "image 2", "image 3", "image 4"]
    np.testing.assert_array_equal([images.image(n) for n in range(5)], [pixels] * 5)
    assert [len(images_from_items(x)) for x in (pixels, np.stack([pixels] * 2), Image.open(path), "p")] == [1, 2, 1, 3]


@pytest.mark.parametrize("pattern", ["p/**/*.png", "p/**", "**/deep/**/*.png", "p/**/*"])
def test_a_glob_ends_at_link_loops(root, pattern, caplog):
    expected = find_images(pattern).ids
    for link in ("p/deep/up", "p/deep/again", "p/self"):
        (root / link).symlink_to(root / "p")
    assert find_images(pattern).ids == expected
    assert f"Found {len(expected)} picture" in caplog.text


BATCH = np.random.default_rng(0).integers(0, 256, (2, 6, 7, 3), np.uint8)


def pixels_of(items):
    images = images_from_items(items)
    return np.stack([images.image(n) for n in range(len(images))])


def png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream


class Foreign:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("library", [np.asarray, jnp.asarray, Foreign])
@pytest.mark.parametrize("scale", [np.uint8, np.int32, np.float32, lambda values: values / 255])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_arrays_of_any_library(library, scale, axes):
    batch = scale(BATCH).transpose(axes)
    np.testing.assert_array_equal(pixels_of(library(batch)), BATCH)
    np.testing.assert_array_equal(pixels_of(library(batch[0])), BATCH[:1])
    np.testing.assert_array_equal(pixels_of(library(picture) for picture in batch), BATCH)


def test_tensors_with_gradients_and_in_bfloat16():
    torch = pytest.importorskip("torch")
    batch = torch.tensor(BATCH / 255, requires_grad=True).permute(0, 3, 1, 2)
    for items in (batch, batch.bfloat16(), list(batch), jnp.asarray(BATCH / 255, jnp.bfloat16)):
        np.testing.assert_allclose(pixels_of(items).astype(int), BATCH, atol=1)
    assert labelled_items(batch, torch.tensor([10, 9])).classes == ("9", "10")


def test_a_dark_picture_in_a_batch_stays_dark():
    assert pixels_of(np.stack([np.ones((6, 7)), np.full((6, 7), 200.0)]))[:, 0, 0, 0].tolist() == [1, 200]


@pytest.mark.parametrize(
    "items, message",
    [
        (np.zeros((3, 8, 3)), "first or last"),
        (np.zeros((4, 8, 8)), "four grey pictures or one"),
        (np.zeros((2, 5, 8, 8)), "1, 3 or 4 channels"),
        (np.zeros(9), "two or three axes"),
        (BATCH / 127.5 - 1, "normalised"),
        ([BATCH[0] / 100], "image 0.*normalised"),
        (BATCH - 120.0, "normalised"),
        (np.where(BATCH > 9, BATCH, np.nan), "NaN"),
        (["a.png", float("nan")], "image 1: it is missing"),
        ([(BATCH[0], 1)], "of the type tuple"),
        (io.StringIO("text"), 'mode "rb"'),
        (np.array([["a.png", "cat"]], object), "one column"),
        (None, "Cannot read pictures from NoneType"),
    ],
)
def test_what_would_be_a_guess_is_refused(items, message):
    with pytest.raises(UserError, match=message):
        images_from_items(items)


def test_files_columns_and_rows(tmp_path):
    pandas = pytest.importorskip("pandas")
    paths = [str(tmp_path / f"{n}.png") for n in range(2)]
    for path, pixels in zip(paths, BATCH, strict=True):
        Image.fromarray(pixels).save(path)
    frame = pandas.DataFrame({"path": paths, "array": list(BATCH), "label": ["b", "a"]}, index=[7, 0])
    rows = [{"bytes": png(BATCH[0]).getvalue(), "path": "elsewhere.png"}, {"bytes": None, "path": paths[1]}]
    columns = [frame.path, frame[["path"]], frame[["path"]].to_numpy(), frame["array"], frame[["array"]].to_numpy()]
    with open(paths[0], "rb") as file:
        for items in (*columns, np.array(paths), rows, [file, png(BATCH[1])], [[path] for path in paths]):
            np.testing.assert_array_equal(pixels_of(items), BATCH)
        assert file.tell() == 0
        np.testing.assert_array_equal(pixels_of(file), BATCH[:1])
    images = labelled_items(frame.path, frame[["label"]])
    assert (images.classes, images.labels.tolist(), images.path(0)) == (("a", "b"), [1, 0], paths[0])
    with pytest.raises(UserError, match="have no label: 1"):
        labelled_items(paths, pandas.Series(["a", None], dtype="string"))


class Column:
    """Decodes when it is indexed, as the columns of Hugging Face's data sets do."""

    fetched = 0

    def __len__(self):
        return 10_000

    def __getitem__(self, row):
        self.fetched += 1
        return Image.fromarray(BATCH[row % 2])


class Dataset(Column):
    column_names = ["label", "scan"]
    features = {"label": None, "scan": type("Image", (), {})()}

    def __getitem__(self, row):
        return {"label": 0, "scan": super().__getitem__(row)}


@pytest.mark.parametrize("kind", [Column, Dataset])
def test_a_lazy_column_is_not_decoded_at_once(kind):
    rows = kind()
    images = labelled_items(rows, np.arange(10_000) % 2)
    np.testing.assert_array_equal(images.image(4321), BATCH[1])
    assert (images.path(5), set(images.content_keys()), rows.fetched) == (None, {None}, 2)


@given(st.lists(st.text("aA_ -.019", min_size=1).filter(str.strip), min_size=1) | st.lists(st.integers(), min_size=1))
def test_distinct_labels_stay_distinct(labels):
    images = labelled_items([BATCH[0]] * len(labels), labels)
    assert [images.classes[label] for label in images.labels] == [str(label) for label in labels]
    assert len(images.classes) == len(set(labels))


@pytest.mark.parametrize(
    "labels, message",
    [
        (["a"], "2 pictures and 1 labels"),
        (["a", None], "have no label: 1"),
        (np.array([np.nan, 1]), "have no label: 0"),
        ([1, "1"], "written alike"),
        ("ab", "must be a list"),
        (np.eye(2), "one column"),
        ([["a", "b"], ["a"]], "one label"),
    ],
)
def test_labels_that_do_not_fit(labels, message):
    with pytest.raises(UserError, match=message):
        labelled_items(BATCH, labels)
