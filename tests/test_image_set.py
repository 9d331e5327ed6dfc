import unicodedata
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from imaginefsl_jax import image_set
from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet, Source


class Shades(Source):
    num_views = 2

    def image(self, record, view):
        return Image.new("RGB", (2, 2), (record, view, 0))


def make(labels, classes, names=None, ids=None):
    return ImageSet.from_source(Shades(), labels, classes, names, ids)


def by_name(images):
    return [images.classes[label] for label in images.labels]


def test_a_selection_keeps_pixels_labels_and_ids_together():
    images = make([0, 1, 1, 0], "ab").select([3, 1, 2]).select(np.array([True, False, True]))
    assert images.ids == ["3", "2"]
    assert images.labels.tolist() == [0, 1]
    assert images.image(1, view=1).getpixel((0, 0)) == (2, 1, 0)


def test_arrays_with_views():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 2, 4, 5, 3), np.uint8)
    images = ImageSet.from_arrays(pixels, [0, 1, 0], ["a", "b"])
    assert images.num_views == 2
    np.testing.assert_array_equal(images.image(2, 1), pixels[2, 1])
    with pytest.raises(ValueError, match="uint8"):
        ImageSet.from_arrays(pixels / 255)
    with pytest.raises(ValueError, match="2 classes"):
        ImageSet.from_arrays(pixels, [0, 1, 2], ["a", "b"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.permutations(range(30)), st.integers(0, 2**31), st.integers(1, 9))
def test_shots_ignore_order_folder_and_other_classes_and_nest(order, seed, k):
    images = make(np.arange(30) % 3, "abc", ids=[f"{n}.jpg" for n in range(30)])
    chosen = images.shots(k, seed)
    assert chosen.counts().tolist() == [k] * 3
    assert set(images.select(order).shots(k, seed).ids) == set(chosen.ids) < set(images.shots(k + 1, seed).ids)
    assert set(images.select_classes(["c"]).shots(k, seed).ids) < set(chosen.ids)
    moved = make(images.labels, "ABC", ids=[f"Train/{n}.PNG" for n in range(30)])
    assert moved.shots(k, seed).records.tolist() == chosen.records.tolist()


def test_shots_differ_by_seed_and_between_classes_with_the_same_file_names():
    images = make([0] * 50 + [1] * 50, "ab", ids=[f"{c}/{n}.jpg" for c in "ab" for n in range(50)])
    first = images.shots(4, 0).records
    assert set(first) != set(images.shots(4, 1).records)
    assert set(first[:4]) != set(first[4:] - 50)


def test_a_small_class_keeps_all_it_has_and_says_so():
    with mock.patch.object(image_set.logger, "warning") as warning:
        assert make([0, 0, 0, 1], ["many", "few"]).shots(2, 0).counts().tolist() == [2, 1]
    assert "few (1)" in warning.call_args.args
    with pytest.raises(UserError, match="at least 1"):
        make([0], "a").shots(0, 0)


@pytest.mark.parametrize(
    "one, other",
    [
        ("Sea Lake", "sea_lake"),
        ("SeaLake", "sea-lake "),
        ("007", "7.0"),
        ("AC/DC", "AC_DC"),
        ("crème", unicodedata.normalize("NFD", "CRÈME")),
    ],
)
def test_spellings_of_one_name(one, other):
    assert name_key(one) == name_key(other)


@pytest.mark.parametrize("one, other", [("1.5", "15"), ("-1", "1"), ("C++", "C#"), ("año", "ano"), ("..", "-")])
def test_different_names(one, other):
    assert name_key(one) != name_key(other)


def test_classes_match_by_name_and_absent_ones_stay():
    images = make([0, 1, 2], ["10", "sea_lake", "n01440764"], ["", "sea lake", "tench"])
    matched = images.with_classes(["Tench", "2", "Sea Lake", "10"])
    assert by_name(matched) == ["10", "Sea Lake", "Tench"]
    assert matched.names == ("tench", "2", "sea lake", "")
    assert by_name(make([0], ["barn owl"]).with_classes(["a", "b"], ["wren", "Barn Owl"])) == ["b"]


def test_an_exact_match_is_never_merged_with_a_near_one():
    assert by_name(make([0, 1], ["a", "A"]).with_classes(["A", "a"])) == ["a", "A"]
    with pytest.raises(UserError, match=": A\\."):
        make([0, 1], ["a", "A"]).with_classes(["a"])
    with pytest.raises(UserError, match="could be 'n1' or 'n2'"):
        make([0], ["crane"]).with_classes(["n1", "n2"], ["crane", "crane"])


def test_meaningless_names_do_not_match_each_other():
    with pytest.raises(UserError, match="class_a"):
        make([0], ["class_a"], [""]).with_classes(["7"], [""])


def test_a_class_that_the_target_lacks_is_refused_or_dropped():
    images = make([0, 1, 0], ["sparow", "wren"])
    with pytest.raises(UserError, match="meant to be 'sparrow'"):
        images.with_classes(["sparrow", "wren"])
    assert images.with_classes(["sparrow", "wren"], drop=True).ids == ["1"]


def test_select_classes():
    images = make([0, 1, 2, 1], ["a", "b", "c"], ["ant", "bee", "cow"]).select_classes(["cow", "b"])
    assert (images.classes, images.names, by_name(images)) == (("c", "b"), ("cow", "bee"), ["b", "c", "b"])
    with pytest.raises(UserError, match="no class dog"):
        images.select_classes(["dog"])


def test_the_fingerprint_follows_every_pixel_and_label():
    pixels, labels = np.zeros((100, 2, 2, 3), np.uint8), np.arange(100) % 2
    before = ImageSet.from_arrays(pixels, labels, "ab").fingerprint()
    assert before == ImageSet.from_arrays(pixels.copy(), labels, "ab").fingerprint()
    assert before != ImageSet.from_arrays(pixels, 1 - labels, "ab").fingerprint()
    pixels[37, 0, 0, 0] = 1
    assert before != ImageSet.from_arrays(pixels, labels, "ab").fingerprint()
