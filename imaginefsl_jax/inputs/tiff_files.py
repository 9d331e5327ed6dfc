"""Reads and writes the TIFFs that Pillow would cut to 8 bits, clip or refuse."""

import dataclasses
import io
from typing import IO, Any

import numpy as np
from PIL import Image, TiffImagePlugin

from imaginefsl_jax.inputs.picture_errors import Unreadable, check_size
from imaginefsl_jax.inputs.samples import Samples

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)  # PhotometricInterpretation
_UNSPECIFIED, _PREMULTIPLIED, _ALPHA = range(3)  # ExtraSamples
_ORIENTATION, _NO_DATA = 274, 42113
_MOST_RGB_BANDS = 6  # Pillow reads that many.


def read_tiff(stream: IO[bytes]) -> tuple[Samples, int] | None:
    """The first page and its EXIF orientation. None, from the header alone, for a TIFF that Pillow reads well."""
    import tifffile

    with tifffile.TiffFile(stream, name="picture") as tiff:
        page = tiff.pages.first
        bands, kind, extras = page.samplesperpixel, page.photometric, tuple(page.extrasamples)
        if page.is_shaped and bands == 1 and page.imagewidth <= 32 and page.imagewidth < len(tiff.pages):
            # Unless told otherwise, tifffile writes [H, W, bands] as a page for each row.
            raise _too_many(page.imagewidth)
        if kind not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return None
        if bands > (_MOST_RGB_BANDS if kind == _RGB else 4) or (bands == 2 and extras == (_UNSPECIFIED,)):
            raise _too_many(bands)
        if page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
            raise Unreadable("it is a TIFF of complex numbers or a volume; convert it to grey or RGB")
        if page.dtype in (np.uint8, np.bool_) and (kind == _RGB or bands < 3):
            return None
        check_size(page.imagewidth, page.imagelength)
        values = page.asarray(squeeze=False, maxworkers=1)  # [separate bands, depth, H, W, interleaved bands]
        values = np.moveaxis(values[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, bands)
        no_data = float(page.tags.valueof(_NO_DATA, "nan").replace(",", "."))
        samples = _samples(values, extras)
        samples = dataclasses.replace(samples, no_data=no_data, inverted=kind == _WHITE_IS_ZERO)
        return samples, int(page.tags.valueof(_ORIENTATION, 1))


def has_doubtful_alpha(image: Image.Image) -> bool:
    """Whether Pillow took a TIFF's fourth band for alpha. Only real transparency is ever premultiplied."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or image.mode != "RGBA":
        return False
    return _PREMULTIPLIED not in image.tag_v2.get(TiffImagePlugin.EXTRASAMPLES, ())


def encode_tiff(samples: Samples, orientation: int) -> bytes:
    """A lossless file that `read_tiff` gives back."""
    import tifffile

    values, stream = samples.colours, io.BytesIO()
    kind = _RGB if values.shape[2] == 3 else _WHITE_IS_ZERO if samples.inverted else _BLACK_IS_ZERO
    options: dict[str, Any] = {"photometric": kind, "extratags": [(_ORIENTATION, "H", 1, orientation, True)]}
    if samples.no_data is not None:
        options["extratags"].append((_NO_DATA, "s", 0, repr(samples.no_data), True))
    if samples.alpha is not None:
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        values = np.dstack([values, (samples.alpha / 255 * opaque).astype(values.dtype)])
        options["extrasamples"] = [_ALPHA]
    tifffile.imwrite(
        stream, values[..., 0] if values.shape[2] == 1 else values, compression="zlib", metadata=None, **options
    )
    return stream.getvalue()


def _samples(values: np.ndarray, extras: tuple[int, ...]) -> Samples:
    colours = 1 if values.shape[2] < 3 else 3
    surplus = values.shape[2] - colours
    meaning = extras[-surplus] if 0 < surplus <= len(extras) else _ALPHA
    if not surplus or meaning == _UNSPECIFIED:
        return Samples(values[..., :colours])
    samples = Samples.from_bands(values[..., : colours + 1], doubt_alpha=meaning == _ALPHA)
    if meaning == _PREMULTIPLIED and samples.alpha is not None:
        straight = samples.colours * (255 / np.maximum(samples.alpha, 1))[..., None]
        if values.dtype.kind != "f":
            straight = np.rint(straight).clip(None, np.iinfo(values.dtype).max)
        samples = Samples(straight.astype(values.dtype), samples.alpha)
    return samples


def _too_many(bands: int) -> Unreadable:
    return Unreadable(f"it is a {bands}-band TIFF, which is not supported; choose three bands and convert it to RGB")
