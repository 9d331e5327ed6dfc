"""Tiny random towers and tiny picture sets, which need no download."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.random_clip import VOCABULARY, write_random_clip, write_random_dinov2, write_random_siglip
from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
from imaginefsl_jax.backbones.text_tower import TextTowerConfig

COLOURS = {"red": (200, 40, 40), "green": (40, 180, 60), "blue": (40, 60, 210), "yellow": (220, 210, 40)}
IMAGE = ImageTowerConfig(size=32, patch=8, width=32, depth=2, heads=2, hidden=64, output=16)
TEXT = TextTowerConfig(vocabulary=VOCABULARY, context=77, width=16, depth=1, heads=2, hidden=32, output=16)


def write_clip(folder, seed=0):
    return write_random_clip(folder, IMAGE, TEXT, seed)


def write_siglip(folder, seed=0):
    """In the layout of transformers. Its embeddings have 32 values, and its context 64 bytes."""
    return write_random_siglip(folder, IMAGE, TEXT, seed)


def write_dinov2(folder, seed=0):
    """It sees the middle 32 pixels of 36, and its embeddings have 32 values."""
    return write_random_dinov2(folder, IMAGE, seed)


def picture(colour, rng, size=(40, 36)):
    noisy = np.array(COLOURS.get(colour, colour)) + rng.normal(0, 25, (size[1], size[0], 3))
    return Image.fromarray(np.uint8(noisy.clip(0, 255)))


def write_classes(root, count, classes=tuple(COLOURS), seed=0):
    """Class folders of noisy colours. `classes` names the folders, in the order of COLOURS."""
    rng = np.random.default_rng(seed)
    for name, colour in zip(classes, COLOURS, strict=False):
        (Path(root) / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture(colour, rng).save(Path(root) / name / f"{number}.png")
    return Path(root)


def write_splits(root, classes=tuple(COLOURS)):
    for seed, (split, count) in enumerate({"train": 6, "val": 2, "test": 5}.items()):
        write_classes(Path(root) / split, count, classes, seed)
    return Path(root)
