"""Opens an encoded picture with the decoder that keeps all its bits, and leaves Pillow's settings as they were."""

import contextlib
import re
import struct
import threading
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from imaginefsl_jax.inputs import tiff_files
from imaginefsl_jax.inputs.picture_errors import MAX_PIXELS, check_size, unsupported
from imaginefsl_jax.inputs.samples import Samples

# The content decides the format, not the extension. Pillow's other formats include EPS, which runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_HEAD = 1024
_PNG_DEPTH = 24  # where a PNG has its bits per sample
_DEEP_PPM = re.compile(rb"P([56])(?:(?:\s|#[^\r\n]*[\r\n])+(\d+)){3}\s")
_CODESTREAM, _CODESTREAM_DEPTH = b"\xff\x4f\xff\x51", 42  # JPEG 2000 has its bits, less one, that far from this mark
_changing_limit = threading.Lock()


def open_with_pillow(stream: IO[bytes]) -> Image.Image:
    """As `Image.open`, whose limit would refuse the 200-megapixel photos that phones take. Only the header is read."""
    try:
        return _open(stream)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        # From 13.1 on, the readers of JPEG and TIFF check the limit too, and it can be set only for the whole process.
        with _changing_limit:
            theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            try:
                return _open(stream)
            finally:
                Image.MAX_IMAGE_PIXELS = theirs


def _open(stream: IO[bytes]) -> Image.Image:
    head = _head(stream)
    for factory in _factories(head[:16]):
        stream.seek(0)
        # These are the errors after which `Image.open` tries the next format.
        with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
            return factory(stream, "")
    raise unsupported(head)


def load(image: Image.Image) -> None:
    """Decodes an image of `open_with_pillow`, within our limit on its size and not Pillow's."""
    check_size(*image.size)
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # It checks the limit if it has to make room itself.
        stored_size = image.tag_v2[TiffImagePlugin.IMAGEWIDTH], image.tag_v2[TiffImagePlugin.IMAGELENGTH]
        image.im = Image.new(image.mode, stored_size).im
    image.load()


def read_samples(stream: IO[bytes]) -> tuple[Samples, int] | None:
    """A picture's stored values and EXIF orientation. None, from the header alone, if it is an ordinary 8-bit one."""
    head = _head(stream)
    if head.startswith(tiff_files.SIGNATURES):
        return tiff_files.read_tiff(stream)
    deep_png = head.startswith(b"\x89PNG") and head[_PNG_DEPTH : _PNG_DEPTH + 1] == b"\x10"
    ppm = _DEEP_PPM.match(head)
    if not (deep_png or (ppm and int(ppm[2]) > 255) or head.startswith((_CODESTREAM, b"\0\0\0\x0cjP  "))):
        return None
    image = open_with_pillow(stream)
    check_size(*image.size)
    stream.seek(0)
    data = stream.read()
    if ppm:
        shape = image.height, image.width, 3 if ppm[1] == b"6" else 1
        return Samples(np.frombuffer(data, ">u2", int(np.prod(shape)), ppm.end()).reshape(shape)), 1
    if not deep_png and data[data.index(_CODESTREAM) + _CODESTREAM_DEPTH] & 127 < 8:
        return None
    if deep_png and image.mode.startswith("I"):
        image.load()
        return grey_samples(image), orientation(image)
    import imagecodecs

    # A PNG's transparent colour comes back as an alpha band.
    bands = imagecodecs.png_decode(data) if deep_png else imagecodecs.jpeg2k_decode(data)
    return Samples.from_bands(bands, doubt_alpha=not deep_png), orientation(image)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def grey_samples(image: Image.Image) -> Samples:
    values = np.asarray(image)
    clear = image.info.get("transparency")
    return Samples(values[..., None], None if clear is None else (values != clear) * np.uint8(255))


def orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a sound picture whose metadata is broken, and so do we.
        return 1


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(_HEAD)
    stream.seek(0)
    return head


def _factories(prefix: bytes) -> Iterator:
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN[name]
        # A text in place of True says that this build of Pillow lacks the decoder.
        if accepts and (answer := accepts(prefix)) and not isinstance(answer, str):
            yield factory
    if prefix[4:8] == b"ftyp":
        import pillow_heif

        if pillow_heif.is_supported(prefix):
            yield pillow_heif.HeifImageFile
