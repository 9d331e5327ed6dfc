import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from imaginefsl_jax import FewShotClassifier
from imaginefsl_jax.image_set import FORMAT_1_RANGE
from imaginefsl_jax.inputs import formats
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.loader import evaluation_batches
from imaginefsl_jax.inputs.loose import images_from_items
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.value_range import with_value_range


def write_photo(path, size):
    """It lies on its side, as a phone stores a portrait."""
    scene, exif = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)), Image.Exif()
    exif[274] = 6
    scene.resize(size, Image.Resampling.BILINEAR).save(path, quality=90, exif=exif)
    return path


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_photo(tmp_path_factory.mktemp("photos") / "large.jpg", (3600, 2700))


@pytest.fixture
def decoded(monkeypatch):
    """The size of each file that is decoded."""
    sizes, load = [], formats.load
    monkeypatch.setattr(formats, "load", lambda image: (sizes.append(image.size), load(image)))
    return sizes


def framed(pictures, framing, value_range=None):
    images = with_value_range(images_from_items(pictures), value_range)
    return next(evaluation_batches(images, batch_size=1, framing=framing))["image"][0]


def by_pillow(path, framing):
    return framing(ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize(
    "framing, size", [(Framing(224, "whole"), (450, 338)), (Framing(224, shorter_side=256), (900, 675))]
)
def test_a_large_photo_is_decoded_small_and_looks_the_same_in_every_form(large, framing, size, decoded):
    opened = Image.open(large)
    squares = [framed(given, framing) for given in (large, [large], large.read_bytes(), opened)]
    assert decoded == [size] * 4 and all((square == squares[0]).all() for square in squares)
    assert np.abs(squares[0].astype(int) - by_pillow(large, framing)).mean() < 2
    assert opened.tobytes() == Image.open(large).tobytes()


def test_an_ordinary_photo_and_a_model_of_format_1_keep_every_pixel(large, tmp_path):
    ordinary, framing = write_photo(tmp_path / "ordinary.jpg", (3264, 2448)), Framing(64)
    np.testing.assert_array_equal(framed(ordinary, framing), by_pillow(ordinary, framing))
    np.testing.assert_array_equal(framed(large, framing, FORMAT_1_RANGE), by_pillow(large, framing))


def test_what_was_drawn_on_an_opened_photo_is_kept(large):
    opened = Image.open(io.BytesIO(large.read_bytes()))
    opened.paste((255, 0, 0), (0, 0, *opened.size))
    assert (framed(opened, Framing(8)) == (255, 0, 0)).all()


def test_a_large_photo_that_is_cut_off_is_refused(large):
    with pytest.raises(PictureError, match="damaged or cut off"):
        framed(large.read_bytes()[:100_000], Framing(8))


def test_fit_decodes_each_file_once(write_pictures, tiny_clip, decoded):
    paths = [f"{split}/{label}/{n}.png" for split in ("train", "val", "test") for label in "ab" for n in range(3)]
    FewShotClassifier.fit(write_pictures(*paths), clip=tiny_clip, cache=False)
    assert len(decoded) == len(paths)
