import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.loose import find_images, images_from_items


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


def test_every_kind_of_item_gives_the_same_pixels(root):
    path = root / "p/b.png"
    pixels = np.asarray(Image.open(path))
    images = images_from_items(["p/b.png", path, Image.open(path), pixels, path.read_bytes()])
    assert images.ids == ["p/b.png", str(path), "image 2", "image 3", "image 4"]
    np.testing.assert_array_equal([images.image(n) for n in range(5)], [pixels] * 5)
    assert [len(images_from_items(x)) for x in (pixels, np.stack([pixels] * 2), Image.open(path), "p")] == [1, 2, 1, 3]
