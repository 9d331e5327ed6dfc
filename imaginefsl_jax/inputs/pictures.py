"""Decodes any picture to the upright 8-bit RGB image that a viewer would show."""

import functools
import io
import os
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs import storage

Picture = str | os.PathLike | bytes | Image.Image | np.ndarray

MAX_PIXELS = 256_000_000
# Pillow's own limit would refuse the 200-megapixel photos that phones take.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# The content decides the format, not the extension. Pillow's other formats include EPS, which runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class PictureError(UserError):
    """One picture cannot be read."""

    def __init__(self, name: str, reason: str):
        super().__init__(f"Cannot read the picture {name}: {reason}. Replace or remove it.")
        self.name, self.reason = name, reason


def read_picture(picture: Picture, *, name: str | None = None, min_side: int | None = None) -> Image.Image:
    """An RGB image from a path, encoded bytes, a PIL image or a uint8 array; `name` is for messages.

    With `min_side`, a large JPEG is decoded at 1/2, 1/4 or 1/8 scale if it keeps that many pixels each way.
    """
    if isinstance(picture, str | os.PathLike):
        name = name or os.fspath(picture)
        picture = read_encoded(picture)
    name = name or "given in memory"
    try:
        if isinstance(picture, bytes):
            if not picture:
                raise PictureError(name, "the file is empty")
            image = _open(io.BytesIO(picture))
        else:
            image = picture if isinstance(picture, Image.Image) else _from_array(np.asarray(picture), name)
        if not 0 < image.width * image.height <= MAX_PIXELS:
            raise PictureError(name, f"it is {image.width} x {image.height}; the limit is 1 to {MAX_PIXELS:,} pixels")
        if min_side and isinstance(picture, bytes):
            image.draft(None, (min_side, min_side))
        image.load()
        return _upright(_to_rgb(image), _orientation(image))
    except (UserError, MemoryError, ImportError):
        raise
    except UnidentifiedImageError:
        raise PictureError(name, "it is damaged, or not in a supported picture format") from None
    except Image.DecompressionBombError:
        raise PictureError(name, f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Decoders meet bad bytes with OSError, SyntaxError, ValueError, EOFError and more.
        raise PictureError(name, f"it is damaged or cut off ({error})") from error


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
            _open(stream)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def _open(stream: IO[bytes]) -> Image.Image:
    container = stream.read(8)[4:] == b"ftyp"
    stream.seek(0)
    return Image.open(stream, formats=_formats_with_heif() if container else _FORMATS)


@functools.cache
def _formats_with_heif() -> tuple[str, ...]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return (*_FORMATS, "HEIF")


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype != np.uint8 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        reason = f"arrays must be uint8, [height, width] or [height, width, 3 or 4], not {array.dtype} {array.shape}"
        raise PictureError(name, reason)
    return Image.fromarray(array)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        # Dropping the alpha channel would expose whatever colour is stored under it, most often black.
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales deep grey, which `convert` would clip to white."""
    stored = np.asarray(image)
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit pictures state no range, so take the first usual one that holds the values.
        peak = float(values.max())
        white = next(top for top in (1.0, 255.0, 65535.0, peak) if peak <= top)
    grey = np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[stored == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a sound picture whose metadata is broken, and so do we.
        return 1


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation not in _UPRIGHT:
        return image
    image = image.transpose(_UPRIGHT[orientation])
    image.info.clear()  # Reading the result again must not turn it again.
    return image
