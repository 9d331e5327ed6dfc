"""Decodes any picture to the upright 8-bit RGB image that a viewer would show."""

import contextlib
import io
import os
from collections.abc import Iterator

import numpy as np
from PIL import Image, JpegImagePlugin

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import FORMAT_1_RANGE, Picture, ValueRange
from imaginefsl_jax.inputs import formats, storage, tiff_files, transparency
from imaginefsl_jax.inputs.jpeg_endings import with_end_marker
from imaginefsl_jax.inputs.picture_arrays import as_pixels, to_numpy
from imaginefsl_jax.inputs.picture_errors import PictureError, Unreadable, check_size
from imaginefsl_jax.inputs.samples import Samples

DECODER_VERSION = 2  # Raise it whenever a file would decode to other pixels: caches of features depend on it.
LARGE_PIXELS = 8_000_000

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_picture(
    picture: Picture,
    *,
    name: str | None = None,
    min_side: int | None = None,
    large_only: bool = False,
    value_range: ValueRange | None = None,
) -> Image.Image:
    """An RGB image from a path, encoded bytes, a PIL image or an array; `name` is for messages.

    With `min_side`, a JPEG is decoded at 1/2, 1/4 or 1/8 scale if it keeps that many pixels each way. With
    `large_only` as well, one of up to `LARGE_PIXELS` is not, and so gives exactly the pixels that other libraries see.
    A picture of more than 8 bits is scaled by `value_range`, or else by a range of its own.
    """
    if isinstance(picture, str | os.PathLike):
        name = name or os.fspath(picture)
        picture = read_encoded(picture)
    if large_only and value_range == FORMAT_1_RANGE:  # Those models keep their decoding.
        min_side = None
    with naming_errors(name or "given in memory"):
        if min_side and (encoded := _undecoded_photo(picture)):
            picture = encoded
        if isinstance(picture, bytes):
            return _from_bytes(picture, min_side, large_only, value_range)
        if not isinstance(picture, Image.Image):
            pixels = as_pixels(to_numpy(picture))
            if pixels.dtype != np.uint8:
                samples = Samples.from_bands(pixels, doubt_alpha=True)
                return samples.picture(None if value_range == FORMAT_1_RANGE else value_range)
            picture = Image.fromarray(pixels)
        check_size(*picture.size)
        picture.load()
        return _from_image(picture, value_range)


def deep_samples(picture: Picture, name: str) -> tuple[Samples, int] | None:
    """The values and the EXIF orientation of a picture of more than 8 bits. An ordinary picture is not decoded."""
    if isinstance(picture, str | os.PathLike) and storage.is_remote(str(picture)):
        picture = read_encoded(picture)
    with naming_errors(name):
        if isinstance(picture, Image.Image):
            deep = formats.is_deep_grey(picture)
            return (formats.grey_samples(picture), formats.orientation(picture)) if deep else None
        if isinstance(picture, np.ndarray):
            return (Samples.from_bands(picture, doubt_alpha=True), 1) if picture.dtype != np.uint8 else None
        with io.BytesIO(picture) if isinstance(picture, bytes) else open(picture, "rb") as stream:
            found = formats.read_samples(stream)
        return found if found and found[0].is_deep else None


def read_encoded(path: str | os.PathLike) -> bytes:
    """A picture file's bytes."""
    try:
        return storage.read_bytes(path)
    except OSError as error:
        raise PictureError(os.fspath(path), (error.strerror or type(error).__name__).lower()) from error


def is_picture(path: str) -> bool:
    """Whether a local file starts as a picture does, for files whose extension does not tell."""
    try:
        with open(path, "rb") as stream:
            if stream.read(4) not in tiff_files.SIGNATURES:
                formats.open_with_pillow(stream)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError, Unreadable):
        return False
    return True


@contextlib.contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Turns whatever a decoder raises into a `PictureError`."""
    try:
        yield
    except (UserError, MemoryError, ImportError):
        raise
    except Unreadable as error:
        raise PictureError(name, str(error)) from None
    except Image.DecompressionBombError:  # The readers of WebP and GIF check this themselves.
        raise PictureError(name, "it has more pixels than PIL.Image.MAX_IMAGE_PIXELS allows") from None
    except Exception as error:  # Decoders meet bad bytes with OSError, SyntaxError, ValueError, EOFError and more.
        raise PictureError(name, f"it is damaged or cut off ({error})") from error


def _undecoded_photo(picture: Picture) -> bytes | None:
    """The file of a large JPEG that is as `Image.open` left it. `draft` would shrink the caller's own image."""
    if not isinstance(picture, JpegImagePlugin.JpegImageFile) or picture.width * picture.height <= LARGE_PIXELS:
        return None
    if not (picture.tile and picture.fp) or picture.decoderconfig or picture.tell():
        return None
    picture.fp.seek(0)
    return picture.fp.read()


def _from_bytes(data: bytes, min_side: int | None, large_only: bool, value_range: ValueRange | None) -> Image.Image:
    if not data:
        raise Unreadable("the file is empty")
    stream = io.BytesIO(data)
    if value_range == FORMAT_1_RANGE and not _pillow_opens(stream):  # Then there is no earlier decoding to keep to.
        value_range = None
    if value_range != FORMAT_1_RANGE and (found := formats.read_samples(stream)):
        return _upright(found[0].picture(value_range), found[1])
    image = formats.open_with_pillow(stream)
    check_size(*image.size)
    if image.format in ("JPEG", "MPO") and (whole := with_end_marker(data)) is not data:
        image = formats.open_with_pillow(io.BytesIO(whole))
    if min_side and (not large_only or image.width * image.height > LARGE_PIXELS):
        image.draft(None, (min_side, min_side))
    formats.load(image)
    return _from_image(image, value_range)


def _pillow_opens(stream: io.BytesIO) -> bool:
    try:
        formats.open_with_pillow(stream)
    except Unreadable:
        return False
    return True


def _from_image(image: Image.Image, value_range: ValueRange | None) -> Image.Image:
    rgb = _format_1_rgb(image) if value_range == FORMAT_1_RANGE else _rgb(image, value_range)
    return _upright(rgb if rgb.mode == "RGB" else rgb.convert("RGB"), formats.orientation(image))


def _rgb(image: Image.Image, value_range: ValueRange | None) -> Image.Image:
    if formats.is_deep_grey(image):
        return formats.grey_samples(image).picture(value_range)
    if not image.has_transparency_data:
        return image
    if tiff_files.has_doubtful_alpha(image):
        return Samples.from_bands(np.asarray(image), doubt_alpha=True).picture(None)
    return transparency.flattened(image)


def _format_1_rgb(image: Image.Image) -> Image.Image:
    """What the models of format 1 were trained on."""
    if not formats.is_deep_grey(image):
        return transparency.on_white(image) if image.has_transparency_data else image
    stored = np.asarray(image)
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = 65535.0 if image.mode.startswith("I;16") else float(values.max())
    white = next(top for top in (1.0, 255.0, 65535.0, peak) if peak <= top)
    grey = np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[stored == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation not in _UPRIGHT:
        return image
    image = image.transpose(_UPRIGHT[orientation])
    image.info.clear()  # Reading the result again must not turn it again.
    return image
