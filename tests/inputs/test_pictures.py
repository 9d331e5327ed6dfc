import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.pictures import read_picture

ROWS, COLUMNS = np.mgrid[:32, :48]
COLOURS = np.stack([ROWS * 8, COLUMNS * 5, 255 - ROWS * 4], -1).astype(np.uint8)
GREYS = (COLUMNS * 5).astype(np.uint8)


def encode(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def difference(picture, expected):
    image = read_picture(picture)
    assert image.mode == "RGB"
    return np.abs(np.asarray(image, float) - np.atleast_3d(expected)).mean()


@pytest.mark.parametrize(
    "mode, format, tolerance",
    [
        ("RGB", "PNG", 0),
        ("RGB", "BMP", 0),
        ("RGB", "TIFF", 0),
        ("RGBA", "PNG", 0),
        ("CMYK", "TIFF", 0),
        ("RGB", "JPEG", 3),
        ("CMYK", "JPEG", 3),
        ("RGB", "WEBP", 3),
        ("RGB", "AVIF", 3),
        ("RGB", "GIF", 5),
    ],
)
def test_formats_under_a_wrong_extension(tmp_path, mode, format, tolerance):
    (tmp_path / "x.JPG").write_bytes(encode(Image.fromarray(COLOURS).convert(mode), format))
    assert difference(tmp_path / "x.JPG", COLOURS) <= tolerance


@pytest.mark.parametrize(
    "values, format",
    [
        (GREYS, "PNG"),
        (GREYS.astype("<u2") * 257, "PNG"),
        (GREYS.astype("<u2") * 257, "TIFF"),
        ((GREYS.astype("<u2") * 257).astype(">u2"), "TIFF"),
        (GREYS.astype(np.int32) * 257, "TIFF"),
        (GREYS.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_grey_of_any_depth(values, format):
    assert difference(encode(Image.fromarray(values), format), GREYS) == 0


@pytest.mark.parametrize(
    "image, options",
    [
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), {}),
        (Image.new("LA", (4, 4), (9, 0)), {}),
        (Image.new("P", (4, 4), (9, 9, 9)), {"transparency": 0}),
        (Image.new("RGB", (4, 4), (9, 9, 9)), {"transparency": (9, 9, 9)}),
        (Image.new("I;16", (4, 4), 900), {"transparency": 900}),
    ],
)
def test_transparency_is_white(image, options):
    assert difference(encode(image, "PNG", **options), 255) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_picture_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(Image.fromarray(COLOURS), format, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape == ((48, 32, 3) if orientation > 4 else (32, 48, 3))
    for picture in (data, Image.open(io.BytesIO(data)), read_picture(data)):
        assert difference(picture, upright) == 0


def test_a_phone_heic_is_upright():
    pillow_heif = pytest.importorskip("pillow_heif")
    image, stream = Image.fromarray(COLOURS), io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save(stream, quality=90, exif=exif.tobytes())
    assert difference(stream.getvalue(), np.rot90(COLOURS, -1)) < 3


def test_arrays():
    assert difference(COLOURS, COLOURS) == difference(GREYS, GREYS) == difference(GREYS[..., None], GREYS) == 0
    assert difference(COLOURS / 255, COLOURS) == difference(COLOURS.transpose(2, 0, 1), COLOURS) == 0
    with pytest.raises(PictureError, match=r"1, 3 or 4 channels, but the shape is \(32, 48, 2\)"):
        read_picture(COLOURS[..., :2])


def test_only_a_large_jpeg_is_decoded_smaller():
    data = encode(Image.new("RGB", (800, 400)), "JPEG")
    assert [read_picture(data, min_side=side).size for side in (100, 101, 201)] == [(200, 100), (400, 200), (800, 400)]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP"])
def test_a_cut_off_file_is_named(tmp_path, format):
    data = encode(Image.fromarray(COLOURS), format)
    (tmp_path / "cut.jpg").write_bytes(data[: len(data) * 4 // 5])
    for min_side in (None, 1):
        with pytest.raises(PictureError, match=r"cut\.jpg.*damaged"):
            read_picture(tmp_path / "cut.jpg", min_side=min_side)


def test_empty_and_missing_files_are_named(tmp_path):
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(PictureError, match=r"empty\.jpg: the file is empty"):
        read_picture(tmp_path / "empty.jpg")
    with pytest.raises(PictureError, match=r"gone\.jpg: no such file"):
        read_picture(tmp_path / "gone.jpg")


@pytest.mark.parametrize("side", [17_000, 90_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = encode(Image.new("RGB", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(PictureError, match="256,000,000 pixels"):
        read_picture(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.floats(0, 1))
def test_a_file_cut_anywhere_gives_all_its_pixels_or_an_error(format, share):
    data = encode(Image.fromarray(COLOURS), format)
    try:
        assert difference(data[: int(len(data) * share)], np.asarray(read_picture(data))) == 0
    except PictureError:
        assert share < 1


NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}])
@pytest.mark.parametrize("lenient_host", [False, True])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(monkeypatch, progressive, options, lenient_host):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_host)
    data = encode(Image.fromarray(NOISE), "JPEG", progressive=progressive, **options)
    whole = np.asarray(Image.open(io.BytesIO(data)))
    assert [difference(short, whole) for short in (data[:-1], data[:-2], data + b"a video")] == [0, 0, 0]
    at_markers = [position for position in range(4, len(data) - 2) if data[position] == 0xFF]
    lengths = {*at_markers, *(position + 2 for position in at_markers), *range(len(data) - 40, len(data) - 3)}
    for length in lengths - set(range(len(data) - 3, len(data))):  # The last byte may hold no bit that shows.
        with pytest.raises(PictureError, match="damaged"):
            read_picture(data[:length], min_side=1)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "PA"])
@pytest.mark.parametrize("shade, background", [(255, 0), (240, 0), (0, 255), (128, 255)])
def test_an_icon_stands_out_from_its_background(mode, shade, background):
    shape = (ROWS > 8) & (COLUMNS < 20)
    icon = Image.fromarray(np.dstack([np.full((32, 48, 3), shade), 255 * shape]).astype(np.uint8))
    if mode[0] == "P":
        icon = Image.fromarray(shape.astype(np.uint8))
        icon.putpalette([shade] * 6)
        data = encode(icon, "PNG" if mode == "PA" else "GIF", transparency=0)
    else:
        data = encode(icon.convert(mode), "PNG")
    assert difference(data, np.where(shape, shade, background)) == 0


def test_an_unused_alpha_band_hides_nothing():
    assert difference(encode(Image.fromarray(np.dstack([COLOURS, 0 * GREYS])), "PNG"), COLOURS) == 0


@pytest.mark.parametrize(
    "band", [20 + NOISE[..., 1] // 2, np.minimum(NOISE.mean(-1) * 1.3, 255), NOISE[..., 0] // 64 + 3]
)
def test_near_infrared_is_not_transparency(band):
    assert difference(encode(Image.fromarray(np.dstack([NOISE, band.astype(np.uint8)])), "TIFF"), NOISE) == 0


@pytest.mark.parametrize("alpha", [np.tri(24, 40) * 255, np.full((24, 40), 128), np.linspace([0] * 24, 255, 40).T])
def test_a_transparent_tiff_is_laid_on_white(alpha):
    image = Image.fromarray(np.dstack([NOISE, alpha.astype(np.uint8)]))
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert difference(encode(image, "TIFF"), np.asarray(expected)) == 0


@pytest.mark.parametrize(
    "data, kind",
    [
        (bytes(128) + b"DICM" + bytes(64), "a DICOM file"),
        (b"%PDF-1.7", "a PDF"),
        (b'<?xml version="1.0"?>\n<svg/>', "an SVG"),
        (b"<!DOCTYPE html><title>404</title>", "a web page"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "a video"),
        (b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml", "an Office document"),
    ],
)
def test_an_unsupported_file_is_named_as_what_it_is(data, kind):
    with pytest.raises(PictureError, match=f"x.jpg: it is {kind}"):
        read_picture(data, name="x.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP"])
def test_our_limit_holds_and_not_pillows(monkeypatch, format):
    data = encode(Image.fromarray(COLOURS), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert difference(data, COLOURS) < 3
    assert Image.MAX_IMAGE_PIXELS == 100


def test_pillow_is_left_as_it_was():
    program = """
import io, pillow_heif
from PIL import Image, ImageFile
Image.init()
state = lambda: (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, dict(Image.OPEN), dict(Image.EXTENSION))
before, stream = state(), io.BytesIO()
pillow_heif.from_bytes("RGB", (16, 16), bytes(768)).save(stream)
from imaginefsl_jax.inputs.pictures import read_picture
print(read_picture(stream.getvalue()).size, state() == before)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "(16, 16) True"
