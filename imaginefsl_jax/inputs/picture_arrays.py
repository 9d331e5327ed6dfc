"""Reads the arrays of any library as pictures, and refuses those whose layout or scale would have to be guessed."""

from typing import Any

import numpy as np

from imaginefsl_jax.inputs.picture_errors import Unreadable, check_size

_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.1  # Bicubic resizing leaves floats about this share beyond their range.
_NORMALISED_PEAK = 8  # Pixels divided by their deviation stay below this.


def to_numpy(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # PyTorch converts nothing that has a gradient, is on a GPU or is bfloat16.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def split_batch(array: np.ndarray) -> list[np.ndarray]:
    """The pictures of an array that is one picture or a batch. One scale holds for all the floats of a batch."""
    if array.ndim == 3 and array.shape[0] == 4 and array.shape[2] not in _CHANNELS:
        raise Unreadable(
            f"the shape {array.shape} may be four grey pictures or one with four channels; "
            "pass list(array) for four, or [array] for one"
        )
    if array.ndim == 2 or (array.ndim == 3 and (array.shape[0] == 3 or array.shape[2] <= 4)):
        return [as_pixels(array)]
    if array.ndim not in (3, 4):
        raise Unreadable(f"a picture has two or three axes and a batch one more, but the shape is {array.shape}")
    white = _white(array) if array.size else None
    return [_scaled(_channels_last(picture), white) for picture in array]


def as_pixels(array: np.ndarray) -> np.ndarray:
    """One picture as [H, W] or [H, W, 3 or 4]: in uint8, or in integers that are deeper."""
    array = _channels_last(array[0] if array.ndim == 4 and len(array) == 1 else array)
    return _scaled(array, _white(array))


def _channels_last(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = np.moveaxis(array, 0, -1)
    elif array.ndim == 3 and array.shape[0] == 3:
        raise Unreadable(f"the shape {array.shape} may have its channels first or last; pass a PIL image")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in _CHANNELS):
        raise Unreadable(f"a picture is [height, width] or has 1, 3 or 4 channels, but the shape is {array.shape}")
    check_size(array.shape[1], array.shape[0])
    return array[..., 0] if array.shape[2:] == (1,) else array


def _white(array: np.ndarray) -> int | None:
    """The value that stands for white, or None for integers that stay as they are."""
    if array.dtype.kind not in "biuf":
        raise Unreadable(f"its values are {array.dtype}, not numbers")
    if array.dtype == np.uint8 or (array.dtype.kind in "iu" and array.itemsize == 2):
        return None
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind in "iu":
        return 255 if low >= 0 and high <= 255 else None
    if not np.isfinite([low, high]).all():
        raise Unreadable("it holds NaN or infinite values")
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    plausible = low >= -_OVERSHOOT * high and high <= 255 * (1 + _OVERSHOOT)
    if plausible and (high > _NORMALISED_PEAK or (array == np.rint(array)).all()):
        return 255
    raise Unreadable(
        f"its values run from {low:.3g} to {high:.3g}, but floats must run from 0 to 1 or from 0 to 255; "
        "pass the pixels as they were before they were normalised"
    )


def _scaled(array: np.ndarray, white: int | None) -> np.ndarray:
    if white is None:
        return array
    return np.rint(array.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
