"""Pictures of more than 8 bits."""

import dataclasses
import io
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from imaginefsl_jax.image_set import FORMAT_1_RANGE, ValueRange
from imaginefsl_jax.inputs.controls import with_control
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.inputs.loose import images_from_items
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.pictures import deep_samples, read_picture
from imaginefsl_jax.inputs.sources import separate_views
from imaginefsl_jax.inputs.tiff_files import encode_tiff
from imaginefsl_jax.inputs.value_range import find_value_range, with_value_range

ROWS, COLUMNS = np.mgrid[:32, :52]
GREY = COLUMNS * 5
RGB = np.stack([ROWS * 8, GREY, 255 - ROWS * 4], -1)


def tiff(values, dtype="u2", **options):
    stream = io.BytesIO()
    options = {"photometric": "rgb" if values.ndim == 3 else "minisblack"} | options
    tifffile.imwrite(stream, values.astype(dtype), **options)
    return stream.getvalue()


def error(image, expected):
    return np.abs(np.asarray(image, int) - np.atleast_3d(expected)).max()


WRITERS = {
    "png": lambda values: imagecodecs.png_encode(values.astype("u2")),
    "jpeg 2000": lambda values: imagecodecs.jpeg2k_encode(values.astype("u2"), reversible=True),
    "ppm": lambda values: b"P%d\n# a\n52 32\n65535\n" % (values.ndim + 3) + values.astype(">u2").tobytes(),
    "tiff": tiff,
    "big-endian": lambda values: tiff(values, byteorder=">", bigtiff=True),
    "lzw": lambda values: tiff(values, compression="lzw", predictor=True),
    "tiles": lambda values: tiff(values, compression="zstd", tile=(16, 16)),
    "32 bits": lambda values: tiff(values, "u4"),
    "array": lambda values: values.astype("u2"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("values", [GREY, RGB])
def test_any_depth_in_any_file(writer, values):
    for top in (1023, 2040, 4095, 16383, 65535):
        assert error(read_picture(WRITERS[writer](np.rint(values * top / 255))), values) == 0


def packed_twelve_bits():
    first, second = (GREY * 16).reshape(-1, 2).T
    strip = np.stack([first >> 4, (first & 15) << 4 | second >> 8, second & 255], 1).astype("u1").tobytes()
    stream = io.BytesIO(tiff(GREY, "u2"))
    with tifffile.TiffFile(stream) as file:
        page = file.pages.first
        page.tags["BitsPerSample"].overwrite(12)
        page.tags["StripByteCounts"].overwrite(len(strip))
        stream.seek(page.dataoffsets[0])
    stream.write(strip)
    return stream.getvalue()


@pytest.mark.parametrize(
    "data, expected",
    [
        (packed_twelve_bits(), GREY),
        (tiff(np.moveaxis(RGB, -1, 0) * 16, planarconfig="separate"), RGB),
        (tiff(RGB * 16, photometric="minisblack", planarconfig="contig"), RGB),
        (tiff(RGB, "u1", photometric="minisblack", planarconfig="contig"), RGB),
        (tiff(np.dstack([RGB, GREY + 9]) * 8, extrasamples=["unassalpha"]), RGB),
        (tiff(np.dstack([RGB, GREY]) * 8, extrasamples=["unspecified"]), RGB),
        (tiff(np.dstack([RGB * 257, 65535 * (ROWS > 3)])), np.where(ROWS[..., None] > 3, RGB, 255)),
        (tiff(GREY * 16, photometric="miniswhite"), 255 - GREY),
        (tiff(GREY * 16, extratags=[(274, "H", 1, 6)]), np.rot90(GREY, -1)),
        (tiff(GREY * 8 - 1024, "i2"), GREY),
        (tiff(GREY - 128, "i1"), GREY),
        (tiff(GREY + 29000), GREY),
        (tiff(RGB / 250, "f4", compression="zlib", predictor=True), RGB),
        (tiff(RGB / 255, "f2"), RGB),
        (tiff(GREY * 1e-9, "f8"), GREY),
    ],
    ids=lambda value: "",
)
def test_kinds_of_tiff(data, expected):
    assert error(read_picture(data), expected) <= 1


@pytest.mark.parametrize(
    "dtype, filler, level, tags",
    [
        ("f4", np.nan, 0, []),
        ("f4", -3.4028235e38, 0, []),
        ("f4", -9999, 0, []),
        ("i2", -32768, 0, []),
        ("u2", 65535, 255, []),
        ("u2", 7777, 0, [(42113, "s", 0, "7777")]),
    ],
)
def test_missing_data_does_not_set_the_range_even_after_shrinking(dtype, filler, level, tags):
    data = tiff(np.where(ROWS < 9, filler, GREY * 16), dtype, extratags=tags)
    assert error(read_picture(data), np.where(ROWS < 9, level, GREY)) <= 1
    samples, orientation = deep_samples(data, "x")
    small = np.asarray(read_picture(encode_tiff(samples.shrunk(16), orientation), value_range=ValueRange(0, 4080)))
    assert small.shape == (16, 26, 3)
    assert error(small[:4], level) == 0 and error(small[5:], GREY[10::2, ::2] + 2.5) <= 2


def test_a_hot_pixel_does_not_set_the_range():
    values = GREY * 4
    values[5, 5] = 41234
    assert error(np.asarray(read_picture(tiff(values)))[6:], GREY[6:]) <= 1


@pytest.mark.parametrize("options", [{"planarconfig": "contig"}, {}])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_many_bands_are_named(dtype, options):
    with pytest.raises(PictureError, match="13-band TIFF.*convert it to RGB"):
        read_picture(tiff(np.tile(RGB, 5)[..., :13], dtype, photometric="minisblack", **options))


@pytest.mark.parametrize("writer", ["png", "ppm", "tiff", "lzw", "jpeg 2000"])
def test_a_cut_off_deep_file_is_an_error(writer):
    data = WRITERS[writer](RGB * 16)
    with pytest.raises(PictureError, match="damaged"):
        read_picture(data[: len(data) * 4 // 5])


@given(
    st.sampled_from(["u2", "i2", "i4", "f4", "f8"]),
    st.integers(0, 30000),
    st.integers(1, 2000),
    st.integers(-12, 12),
    st.floats(0, 1),
    st.sampled_from([None, ValueRange(0, 1), ValueRange(0, 65535), ValueRange(-50, -40)]),
)
def test_content_is_never_flat(dtype, offset, step, exponent, share, value_range):
    marked = np.arange(GREY.size).reshape(GREY.shape) <= share * (GREY.size - 2)
    values = (offset + step * marked) * (10.0**exponent if dtype[0] == "f" else 1)
    levels = np.asarray(read_picture(tiff(values, dtype), value_range=value_range))
    assert levels[marked].min() > levels[~marked].max()


@pytest.fixture
def views(tmp_path):
    for view in (1, 2):
        for label, factor in (("bright", 16), ("dim", 4)):
            (tmp_path / f"view{view}/{label}").mkdir(parents=True)
            (tmp_path / f"view{view}/{label}/0.tif").write_bytes(tiff(GREY * factor))
    return open_images(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda images: images,
        separate_views,
        lambda images: with_control(images, "grey"),
        lambda images: images_from_items([images.path(0), Image.open(images.path(1))]),
        lambda images: images_from_items(np.stack([GREY * 16, GREY * 4]).astype("u2")),
    ],
)
def test_brightness_keeps_its_meaning(views, change):
    images = change(views)
    found = find_value_range(images)
    assert found == ValueRange(**json.loads(json.dumps(dataclasses.asdict(found)))) == ValueRange(0, 4095)
    scaled = with_value_range(images, found)
    assert error(scaled.image(0), GREY) <= 1 and error(scaled.image(-1), GREY / 4) <= 1
    assert error(scaled.source.reduced(len(images) - 1, 1, 8), GREY / 4) <= 1
    assert error(images.image(-1), GREY) <= 1 and error(with_value_range(scaled, None).image(-1), GREY) <= 1
    assert scaled.fingerprint() != images.fingerprint()
    assert scaled.format_1_fingerprint() == images.format_1_fingerprint()


def test_ordinary_pictures_are_not_decoded_or_changed(tmp_path, monkeypatch):
    paths = [tmp_path / f"a.{extension}" for extension in ("jpg", "png", "tif", "jp2", "ppm")]
    for path in paths:
        Image.fromarray((RGB // 3).astype("u1")).save(path)
    images = images_from_items([*paths, tmp_path / "absent.png"])
    scaled = with_value_range(images, ValueRange(5, 50))
    assert [error(scaled.image(n), np.asarray(Image.open(paths[n]))) for n in range(5)] == [0] * 5
    decoded = []
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", decoded.append)
    monkeypatch.setattr(tifffile.TiffPage, "asarray", lambda page, **options: decoded.append(page))
    assert (find_value_range(images), decoded) == (None, [])


@pytest.mark.parametrize(
    "data, expected",
    [
        (tiff(GREY * 16), np.rint(GREY * 16 / 257)),
        (tiff(RGB * 8), RGB * 8 >> 8),
        (WRITERS["png"](RGB * 8), RGB * 8 >> 8),
        (tiff(GREY / 250, "f4"), np.rint(GREY / 250)),
        (tiff(np.dstack([np.full_like(RGB, 255), GREY]), "u1"), 255),
    ],
    ids=lambda value: "",
)
def test_the_first_format_decodes_as_it_did(data, expected):
    restored = ValueRange(**json.loads(json.dumps(dataclasses.asdict(FORMAT_1_RANGE))))
    assert error(read_picture(data, value_range=restored), expected) == 0


def test_one_wild_picture_does_not_set_the_range():
    wild = np.where(ROWS < 9, 50000 + COLUMNS, GREY * 16)
    assert find_value_range(images_from_items([tiff(GREY * 16)] * 8 + [tiff(wild)])) == ValueRange(0, 4095)


def test_a_shape_made_of_missing_data_is_seen():
    assert error(read_picture(tiff(np.where(ROWS < 9, np.nan, 0), "f4")), np.where(ROWS < 9, 0, 32)) == 0
