import itertools
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.loader import check_pictures, evaluation_batches, training_batches
from imaginefsl_jax.inputs.order import batch_indices


class Recording(Source):
    """Flat pictures whose red is the record and whose green is the view."""

    def __init__(self, num_views=1):
        self.num_views, self.reads = num_views, []

    def image(self, record, view):
        self.reads.append(record)
        return Image.new("RGB", (9, 9), (record % 256, view, 0))


def noise(count, side=20):
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    return ImageSet.from_arrays(pixels, np.arange(count) % 2, "ab")


def take(images, steps, **options):
    batches = training_batches(images, **{"batch_size": 10, "size": 8, "area": (0.3, 1), "seed": 3} | options)
    taken = list(itertools.islice(batches, steps))
    batches.close()
    return {key: np.stack([batch[key] for batch in taken]) for key in taken[0]}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 2**40))
def test_every_pass_holds_every_example_once(count, batch_size, seed):
    stream = np.concatenate([batch_indices(count, batch_size, seed, step) for step in range(count)])
    assert (np.sort(stream.reshape(batch_size, count)) == np.arange(count)).all()


def test_passes_and_seeds_are_shuffled_differently():
    assert len({tuple(batch_indices(20, 20, seed, step)) for seed in (0, 1) for step in (0, 1)}) == 4


def test_batches_follow_the_order_and_a_small_set_gets_fresh_crops():
    images = noise(3)
    batches = take(images, 3)
    np.testing.assert_array_equal(batches["index"], [batch_indices(3, 10, 3, step) for step in range(3)])
    np.testing.assert_array_equal(batches["label"], images.labels[batches["index"]])
    assert [batches[key].dtype for key in ("image", "label", "index")] == [np.uint8, np.int32, np.int32]
    assert len({crop.tobytes() for crop in batches["image"].reshape(30, -1)}) > 25


@pytest.mark.parametrize("side", [20, 80])
def test_resuming_hosts_threads_and_the_cache_change_nothing(side):
    images = noise(13, side)
    whole = take(images, 5, views=2, batch_size=20)
    hosts = [
        take(images, 3, views=2, batch_size=20, start_step=2, rows=rows, threads=threads, cache_bytes=cache)
        for rows, threads, cache in ((slice(0, 9), 1, 0), (slice(9, 20), 5, 5000))
    ]
    for key in whole:
        np.testing.assert_array_equal(np.concatenate([host[key] for host in hosts], axis=1), whole[key][2:])


def test_two_views_are_two_pictures_of_one_caption():
    batches = take(ImageSet.from_source(Recording(4), [-1] * 7), 12, views=2)
    records, views = batches["image"][..., 0, 0, 0], batches["image"][..., 0, 0, 1]
    assert (records == batches["index"][..., None]).all()
    assert {tuple(pair) for pair in views.reshape(-1, 2)} == set(itertools.permutations(range(4), 2))


def test_without_views_one_picture_gives_two_crops():
    pairs = take(noise(4), 1, views=2)["image"][0]
    assert pairs.shape == (10, 2, 8, 8, 3)
    assert (pairs[:, 0] != pairs[:, 1]).any()


def test_a_host_reads_only_its_rows_a_little_ahead_and_closing_stops_the_threads():
    source, before = Recording(), set(threading.enumerate())
    take(ImageSet.from_source(source, [-1] * 1000), 1, rows=slice(5, 10), threads=2)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    ours = {index for step in range(4) for index in batch_indices(1000, 10, 3, step)[5:]}
    assert source.reads and set(source.reads) <= ours


def test_a_small_set_is_decoded_once():
    source = Recording()
    take(ImageSet.from_source(source, [-1] * 4), 5, threads=1)
    assert sorted(source.reads) == [0, 1, 2, 3]


@pytest.fixture
def damaged(write_pictures):
    root = write_pictures(*(f"{label}/{n}.png" for label in "ab" for n in range(5)))
    (root / "a/1.png").write_bytes(b"")
    (root / "b/2.png").write_bytes((root / "b/2.png").read_bytes()[:100])
    return open_images(root)


def test_the_check_names_every_damaged_picture(damaged):
    with pytest.raises(UserError, match=r"a/1\.png: the file is empty\n.*b/2\.png: it is damaged"):
        check_pictures(damaged)
    check_pictures(damaged.select([0, 2]))


def test_training_names_a_damaged_picture_once_and_goes_on_reproducibly(damaged, said):
    batches = take(damaged, 4)
    assert sorted(("a/1.png" in message, "b/2.png" in message) for message in said) == [(False, True), (True, False)]
    assert set(batches["index"].flat) == set(range(10)) - {1, 7}
    np.testing.assert_array_equal(batches["label"], damaged.labels[batches["index"]])
    np.testing.assert_array_equal(take(damaged, 2, start_step=2)["image"], batches["image"][2:])


@pytest.mark.parametrize("sound, broken", [(0, 2), (30, 8)])
def test_training_stops_when_many_are_damaged(write_pictures, sound, broken):
    root = write_pictures(*(f"{n}.png" for n in range(sound)))
    for n in range(broken):
        (root / f"bad{n}.png").touch()
    with pytest.raises(UserError, match="Too many pictures.*bad"):
        take(open_images(root), 4)


def test_evaluation_pads_and_splits_between_hosts():
    images = noise(5)
    framing = Framing(8, shorter_side=9)
    hosts = [evaluation_batches(images, batch_size=4, framing=framing, rows=slice(n, n + 2)) for n in (0, 2)]
    batches = [batch for step in zip(*hosts, strict=True) for batch in step]
    joined = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    assert joined["valid"].tolist() == [True] * 5 + [False] * 3
    assert joined["index"].tolist() == [0, 1, 2, 3, 4, 0, 0, 0]
    np.testing.assert_array_equal(joined["image"][:5], [framing(images.image(n)) for n in range(5)])


def test_evaluation_raises_or_loses_only_the_damaged_rows(damaged):
    with pytest.raises(UserError, match=r"a/1\.png"):
        list(evaluation_batches(damaged, batch_size=4, framing=Framing(8)))
    errors = {}
    batches = list(evaluation_batches(damaged, batch_size=4, framing=Framing(8), on_error=errors.__setitem__))
    assert [index for batch in batches for index in batch["index"][batch["valid"]]] == [0, 2, 3, 4, 5, 6, 8, 9]
    assert list(errors) == [1, 7] and "b/2.png" in errors[7]
