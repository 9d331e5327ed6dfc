"""Tells a JPEG that lacks only its end marker from one that is cut off."""

import io
import re

from PIL import JpegImagePlugin

from imaginefsl_jax.inputs.picture_errors import Unreadable

_END = b"\xff\xd9"
# Within a scan, FF 00 is data and FF D0 to FF D7 are restart markers.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_SEQUENTIAL, _PROGRESSIVE, _SCAN = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA), 0xDA
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_FILLER = 4096  # bytes; enough to get past the blocks beyond the picture's edge, which do not show


def with_end_marker(data: bytes) -> bytes:
    """The JPEG with its end marker. The decoder would fill whatever else is missing with grey, so that is refused."""
    if data.endswith(_END):
        return data
    missing: set[tuple[int, int]] = set()  # each component's coefficients that no scan has given in full
    position, progressive, last_scan = 2, False, 0
    while marker := _MARKER.search(data, position):
        if marker[0] == _END:  # Phones put videos and notes after it.
            return data
        kind, start = marker[0][1], marker.end()
        position = start + int.from_bytes(data[start : start + 2], "big")
        segment = data[start + 2 : position]
        if position > len(data) or start + 2 > len(data):
            break
        if kind in _SEQUENTIAL + _PROGRESSIVE:
            progressive = kind in _PROGRESSIVE
            missing = {(component, number) for component in segment[6::3] for number in range(64)}
        elif kind == _SCAN:
            last_scan = position
            first, last, bits = segment[-3:] if progressive else (0, 63, 0)
            if not bits & 15:  # No lower bits are left for a later scan.
                missing -= {(component, number) for component in segment[1:-3:2] for number in range(first, last + 1)}
    data = data.removesuffix(b"\xff")
    if missing or not last_scan or not _scan_is_whole(data, last_scan):
        raise Unreadable("it is damaged or cut off (the JPEG ends before its last pixel)")
    return data + _END


def _scan_is_whole(data: bytes, start: int) -> bool:
    """A decoder skips what follows a whole scan, and takes what follows a cut one for pixels."""
    restart = bytes([0xFF, 0xD0 + len(_RESTART.findall(data, start)) % 8])  # in case the cut fell just before one
    # The decoder reads zeros where there is nothing, so the endings start with each of the four pairs of bits.
    endings = [b"", *(bits * _FILLER + restart + bits * _FILLER for bits in (b"\x55", b"\xaa", b"\xd2"))]
    decoded = (JpegImagePlugin.JpegImageFile(io.BytesIO(data + ending + _END)).tobytes() for ending in endings)
    plain = next(decoded)
    return all(pixels == plain for pixels in decoded)
