"""Otsu's threshold and Canny's edges for 8-bit grey pictures, pixel for pixel as OpenCV gives them.

OFDB's controls were made with OpenCV, which at 170 MB is too large to install for two calls.
"""

import numpy as np
from scipy import ndimage

# OpenCV compares a gradient's slope with the tangents of 22.5 and 67.5 degrees in fixed point.
_ONE = 1 << 15
_SHALLOW, _STEEP = 13573, 13573 + 2 * _ONE


def otsu(levels: np.ndarray) -> np.ndarray:
    """True above the threshold that leaves the most variance between the two sides."""
    counts = np.bincount(levels.ravel(), minlength=256).astype(float)
    below, sum_below = counts.cumsum(), (counts * np.arange(256)).cumsum()
    above = below[-1] - below
    between = (sum_below[-1] * below - sum_below * below[-1]) ** 2 / np.maximum(below * above, 1)
    return levels > between.argmax()


def canny(levels: np.ndarray, low: int, high: int) -> np.ndarray:
    """True on the ridges of the gradient that are stronger than `low` and somewhere stronger than `high`."""
    down, right = (ndimage.sobel(levels, axis, output=np.int32, mode="nearest") for axis in (0, 1))
    rise, run = abs(down), abs(right)
    strength = rise + run
    padded, (height, width) = np.pad(strength, 1), levels.shape

    def beside(rows: int, columns: int) -> np.ndarray:
        return padded[1 + rows :, 1 + columns :][:height, :width]

    # A ridge of two equal pixels keeps its left or upper one, and neither on a diagonal.
    ridge = np.select(
        [rise * _ONE < run * _SHALLOW, rise * _ONE > run * _STEEP, (down < 0) == (right < 0)],
        [
            (strength > beside(0, -1)) & (strength >= beside(0, 1)),
            (strength > beside(-1, 0)) & (strength >= beside(1, 0)),
            (strength > beside(-1, -1)) & (strength > beside(1, 1)),
        ],
        (strength > beside(-1, 1)) & (strength > beside(1, -1)),
    )
    return ndimage.binary_propagation(ridge & (strength > high), np.ones((3, 3), bool), ridge & (strength > low))
