"""The CPU time from a JPEG of 24 megapixels to the square that a model sees, beside Pillow's.

python -m benchmarks.large_photos [PHOTO ...]

Without photos of your own it makes three, from smooth to grainy. Every decoder has to read all of a file's bits, so
the gain falls as the file grows.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps

from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.loader import evaluation_batches
from imaginefsl_jax.inputs.loose import images_from_items

SIZE = (6000, 4000)
FRAMING = Framing(224)
ROUNDS = 5


@functools.cache
def fine_detail(grain: float) -> Image.Image:
    """Around the level 128: texture at several scales, and a sensor's noise with a deviation of `grain` levels."""
    rng, side = np.random.default_rng(0), 1000
    tile = grain * (rng.standard_normal((side, side, 1)) + 0.5 * rng.standard_normal((side, side, 3)))
    for scale in (2, 4, 8):
        texture = Image.fromarray(rng.standard_normal((side // scale, side // scale), np.float32))
        tile += grain * np.asarray(texture.resize((side, side), Image.Resampling.BICUBIC))[..., None]
    return Image.fromarray(np.tile(np.uint8((128.5 + tile).clip(0, 255)), (SIZE[1] // side, SIZE[0] // side, 1)))


def write_photo(scene: Image.Image, grain: float, path: Path) -> Path:
    ImageChops.add(scene.resize(SIZE, Image.Resampling.BICUBIC), fine_detail(grain), offset=-128).save(path, quality=92)
    return path


def ours(path: Path) -> np.ndarray:
    return next(evaluation_batches(images_from_items([path]), batch_size=1, framing=FRAMING))["image"][0]


def pillow(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return FRAMING(image if image.mode == "RGB" else image.convert("RGB"))


def pillow_without_framing(path: Path) -> None:
    with Image.open(path) as image:
        image.load()


def milliseconds(read: Callable[[Path], object], path: Path) -> float:
    start = time.process_time()
    read(path)
    return 1000 * (time.process_time() - start)


def main(photos: list[Path]) -> None:
    print("| File | Ours | Pillow | Gain | Pillow's decoding alone | Mean and largest difference, in levels |")
    print("|---|---|---|---|---|---|")
    for path in photos:
        rounds = [[milliseconds(read, path) for read in (ours, pillow, pillow_without_framing)] for _ in range(ROUNDS)]
        our_time, their_time, decoding = np.min(rounds, axis=0)
        difference = np.abs(ours(path).astype(int) - pillow(path))
        print(
            f"| {path.stat().st_size / 1e6:.1f} MB | {our_time:.0f} ms | {their_time:.0f} ms "
            f"| {their_time / our_time:.1f}x | {decoding:.0f} ms | {difference.mean():.2f}, {difference.max()} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", nargs="*", type=Path)
    given = parser.parse_args().photos
    scene = Image.fromarray(np.random.default_rng(0).integers(30, 226, (40, 60, 3), np.uint8))
    with tempfile.TemporaryDirectory() as scratch:
        main(given or [write_photo(scene, grain, Path(scratch, f"{grain}.jpg")) for grain in (1, 3, 6)])
