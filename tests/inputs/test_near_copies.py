import io
import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn.datasets import load_digits

from imaginefsl_jax.inputs import near_copies
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.near_copies import Looks, copies_among, copy_groups, thumbnails


def scene(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize((128, 96))


def saved_again(image, quality=40):
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=quality)
    return Image.open(stream)


def looks(images, embeddings=None):
    """Unless they are given, the embeddings are all the same, which leaves the decision to the pixels."""
    small = np.asarray(thumbnails(np.stack([Framing(32, "whole")(image) for image in images])))
    return Looks(np.ones((len(images), 1)) if embeddings is None else embeddings, small)


@pytest.mark.parametrize("block", [1024, 3])
def test_resized_mirrored_and_saved_copies_share_a_group(block, monkeypatch):
    monkeypatch.setattr(near_copies, "_BLOCK", block)
    first, second, third = map(scene, range(3))
    images = [first, second, first.resize((50, 40)), third, ImageOps.mirror(second), saved_again(first), scene(3)]
    assert copy_groups(looks(images)).tolist() == [0, 1, 0, 2, 1, 0, 3]


def test_the_same_pixels_with_other_embeddings_are_no_copies():
    assert copy_groups(looks([scene(0)] * 3, np.eye(2)[[0, 1, 0]])).tolist() == [0, 1, 0]


def test_pictures_from_a_fixed_camera_are_no_copies():
    frames = [scene(0) for _ in range(6)]
    for number, frame in enumerate(frames):
        frame.paste("white", (20 * number, 40, 20 * number + 12, 52))
    assert copy_groups(looks([*frames, frames[2]])).tolist() == [0, 1, 2, 3, 4, 5, 2]


def digits():
    return [Image.fromarray(np.uint8(255 - levels * 255 / 16)).convert("RGB") for levels in load_digits().images[:300]]


def icons():
    found = []
    for colour, letter in itertools.product(("navy", "darkred"), "ABCDEFGHKLMNPRSTUVWXYZ"):
        found.append(Image.new("RGB", (64, 64), "white"))
        draw = ImageDraw.Draw(found[-1])
        draw.ellipse((4, 4, 60, 60), colour)
        draw.text((32, 32), letter, "white", ImageFont.load_default(26), "mm")
    return found


def two_cameras():
    frames = [scene(number % 2) for number in range(24)]
    for number, frame in enumerate(frames):
        frame.paste("white", (5 * number, 40, 5 * number + 12, 52))
    return frames


@pytest.mark.parametrize("crowd", [digits, icons, two_cameras])
def test_among_alike_pictures_only_the_copies_are_found(crowd):
    images = crowd()
    larger = images[1].resize((3 * images[1].width, 3 * images[1].height))
    copies = [saved_again(images[0], 75), larger, ImageOps.mirror(saved_again(images[2], 90))]
    count, every = len(images), looks(images + copies)
    assert copy_groups(every).tolist() == [*range(count), 0, 1, 2]
    first, rest = np.split(np.arange(count + 3), [count // 2])
    assert [original for _, original in copies_among(every.select(rest), every.select(first))] == [0, 1, 2]


def test_a_picture_may_have_more_copies_than_the_neighbours_that_are_looked_at():
    copies = [saved_again(scene(0).resize((60 + 4 * number, 96)), 50 + 2 * number) for number in range(20)]
    assert copy_groups(looks([*copies, scene(1), scene(2)])).tolist() == [0] * 20 + [1, 2]


def test_a_trimmed_or_brightened_copy_is_found_among_unlike_pictures():
    images = [scene(seed) for seed in range(8)]
    copies = [images[0].crop((2, 1, 126, 95)), images[1].point(lambda level: level + 8)]
    assert copy_groups(looks(images + copies)).tolist() == [*range(8), 0, 1]


def test_flat_pictures_match_those_of_their_colour():
    images = [Image.new("RGB", (20, 20), colour) for colour in ("black", "white", "black")]
    assert copy_groups(looks(images)).tolist() == [0, 1, 0]


def test_a_copy_is_paired_with_its_first_original():
    originals, new = looks([scene(0), scene(1), scene(1)]), looks([scene(2), saved_again(scene(1)), scene(0)])
    assert copies_among(new, originals) == [(1, 1), (2, 0)]
    assert copies_among(new, originals.select([])) == []
