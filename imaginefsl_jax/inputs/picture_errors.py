"""Says why a picture cannot be read, and what a file is if it is no picture that we support."""

import re

from imaginefsl_jax.errors import UserError

MAX_PIXELS = 256_000_000

_CONVERT = "; convert it to JPEG or PNG"
_UNPACK = "; unpack it first"
_KINDS = (
    (rb".{128}DICM", "a DICOM file" + _CONVERT),
    (rb".{344}n[+i]1\0|.{4}n[+i]2\0", "a NIfTI volume" + _CONVERT),
    (rb"SIMPLE  =", "a FITS file" + _CONVERT),
    (rb"%PDF", "a PDF document" + _CONVERT),
    (rb"%!PS|\xc5\xd0\xd3\xc6", "a PostScript file" + _CONVERT),
    (rb"8BPS", "a Photoshop file" + _CONVERT),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "a JPEG XL file" + _CONVERT),
    (rb"v/1\x01", "an OpenEXR file" + _CONVERT),
    (rb"#\?(RADIANCE|RGBE)", "a Radiance HDR file" + _CONVERT),
    (rb"\0\0\x01\0[^\0]\0", "a Windows icon" + _CONVERT),
    (rb"FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|.{4}ftypcrx ", "a camera raw file" + _CONVERT),
    (rb"(\xef\xbb\xbf)?\s*(?i:<!doctype html|<html)", "a web page, perhaps from a download that failed"),
    (rb"(\xef\xbb\xbf)?\s*(?=<).*<svg", "an SVG drawing" + _CONVERT),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the picture with git lfs pull"),
    (rb"\x93NUMPY", "a NumPy array" + _CONVERT),
    (rb"\x89HDF", "an HDF5 file" + _CONVERT),
    (rb".{4}ftyp(isom|iso2|mp4|qt  |M4V|3gp|avc1)|RIFF.{4}AVI |\x1aE\xdf\xa3", "a video; save its frames as pictures"),
    (rb"PK\x03\x04.*(\[Content_Types\]\.xml|_rels/|docProps/|xl/|word/)", "an Office document"),
    (rb"PK\x03\x04", "a ZIP archive" + _UNPACK),
    (rb"\x1f\x8b", "a gzip archive" + _UNPACK),
)


class PictureError(UserError):
    """One picture cannot be read."""

    def __init__(self, name: str, reason: str):
        super().__init__(f"Cannot read the picture {name}: {reason}. Replace or remove it.")
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple:
        return PictureError, (self.name, self.reason)


class Unreadable(Exception):
    """The reason for a `PictureError`, from a decoder that does not know the picture's name."""


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise Unreadable(f"it is {width} x {height}; the limit is 1 to {MAX_PIXELS:,} pixels")


def unsupported(head: bytes) -> Unreadable:
    """The reason for a file that no decoder accepts, from its first kilobyte."""
    for pattern, kind in _KINDS:
        if re.match(pattern, head, re.DOTALL):
            return Unreadable(f"it is {kind}")
    return Unreadable("it is damaged, or not in a supported picture format")
