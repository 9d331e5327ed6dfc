"""Lays a transparent picture on a background, and tells transparency from a fourth band that is labelled as it."""

import numpy as np
from PIL import Image

_FAINT = 32  # levels between the darkest and the brightest pixel


def on_white(image: Image.Image) -> Image.Image:
    return _on(image.convert("RGBA"), "white")


def flattened(image: Image.Image) -> Image.Image:
    """The picture in RGB on white, or on black where white would hide it."""
    # Dropping the alpha channel would expose whatever colour is stored under it, most often black.
    image = image.convert("RGBA")
    light = _on(image, "white")
    if _contrast(light) >= _FAINT:
        return light
    if not image.getchannel("A").getbbox():  # Some programs leave alpha at zero because they do not use it.
        return colours if _contrast(colours := image.convert("RGB")) else light
    dark = _on(image, "black")
    return dark if _contrast(dark) > max(_contrast(light), min(_FAINT, 2 * _contrast(light))) else light


def is_transparency(band: np.ndarray, opaque: float, colours: np.ndarray) -> bool:
    """Whether a TIFF's alpha is transparency. Many programs label any fourth band so, such as near infrared.

    Transparency is mostly clear or opaque, or else even, or else a fade that does not follow the picture's edges.
    """
    if np.mean((band == 0) | (band == opaque)) >= 0.5:
        return True
    if band.min() == band.max():
        return bool(band.max() >= opaque / 4)
    ours, theirs = _edges(band), _edges(colours.mean(-1, dtype=np.float32))
    if not theirs.any():  # The band is all that there is to see.
        return True
    if band.max() != opaque:
        return False
    ours, theirs = ours - ours.mean(), theirs - theirs.mean()
    return bool(ours @ theirs <= 0.2 * np.linalg.norm(ours) * np.linalg.norm(theirs))


def _edges(values: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    return np.concatenate([np.abs(np.diff(values, axis=axis)).ravel() for axis in (0, 1)])


def _on(image: Image.Image, background: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image).convert("RGB")


def _contrast(image: Image.Image) -> int:
    return int(np.ptp(np.array(image.getextrema()), axis=1).max())
