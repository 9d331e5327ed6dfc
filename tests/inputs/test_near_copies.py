import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from imaginefsl_jax.inputs import near_copies
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.near_copies import Looks, copies_among, copy_groups, thumbnails


def scene(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize((128, 96))


def saved_again(image):
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=40)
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


def test_flat_pictures_match_those_of_their_colour():
    images = [Image.new("RGB", (20, 20), colour) for colour in ("black", "white", "black")]
    assert copy_groups(looks(images)).tolist() == [0, 1, 0]


def test_a_copy_is_paired_with_its_first_original():
    originals, new = looks([scene(0), scene(1), scene(1)]), looks([scene(2), saved_again(scene(1)), scene(0)])
    assert copies_among(new, originals) == [(1, 1), (2, 0)]
    assert copies_among(new, originals.select([])) == []
