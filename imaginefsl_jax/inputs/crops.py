"""The host's share of augmentation: one bicubic crop to a square of uint8."""

import math

import numpy as np
from PIL import Image

try:
    import cykooz_resizer as simd
except ModuleNotFoundError:  # It is installed only on platforms that it has wheels for.
    simd = None  # type: ignore[assignment]

ASPECT_RATIOS = (3 / 4, 4 / 3)
_ATTEMPTS = 10


def random_crop(
    image: Image.Image, size: int, area: tuple[float, float], rng: np.random.Generator, whole: bool = False
) -> np.ndarray:
    """torchvision's RandomResizedCrop with bicubic resampling; `area` is the range of the share that is kept.

    With `whole`, the crop is taken as if the picture had been squeezed to a square, as evaluation will show it.
    """
    box = _squeezed_box(image, area, rng) if whole else random_box(image.width, image.height, area, rng)
    # This gives the pixels of `image.crop(box)`, which has a lower limit on size than ours.
    crop = image.resize((box[2] - box[0], box[3] - box[1]), Image.Resampling.NEAREST, box)
    if simd is None:
        return np.asarray(crop.resize((size, size), Image.Resampling.BICUBIC))
    # Pillow's antialiased bicubic kernel at a fraction of the cost. It rounds differently, so evaluation, which has to
    # match other libraries exactly, stays with Pillow.
    resized = Image.new("RGB", (size, size))
    bicubic = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.catmull_rom))
    simd.Resizer().resize_pil(crop, resized, bicubic)
    return np.asarray(resized)


def random_box(
    width: int, height: int, area: tuple[float, float], rng: np.random.Generator
) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of a box with a uniform area and a log-uniform aspect ratio."""
    narrowest, widest = ASPECT_RATIOS
    for share, shape, x, y in rng.random((_ATTEMPTS, 4)).tolist():
        pixels = width * height * (area[0] + share * (area[1] - area[0]))
        ratio = narrowest * (widest / narrowest) ** shape
        w, h = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if 0 < w <= width and 0 < h <= height:
            left, top = int(x * (width - w + 1)), int(y * (height - h + 1))
            return left, top, left + w, top + h
    w, h = min(width, round(height * widest)), min(height, round(width / narrowest))
    left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h


def _squeezed_box(image: Image.Image, area: tuple[float, float], rng: np.random.Generator) -> tuple[int, int, int, int]:
    (width, height), side = image.size, max(image.size)
    left, top, right, bottom = random_box(side, side, area, rng)
    return left * width // side, top * height // side, -(-right * width // side), -(-bottom * height // side)


def side_needed(size: int, area: tuple[float, float]) -> int:
    """The shorter side from which even the smallest random crop still has `size` pixels each way."""
    return math.ceil(size / math.sqrt(max(area[0], 1e-6) * ASPECT_RATIOS[0]))


def shrink(image: Image.Image, short: int) -> Image.Image:
    """The whole picture with a shorter side of at most `short`."""
    scale = short / min(image.size)
    if scale >= 1:
        return image
    return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
