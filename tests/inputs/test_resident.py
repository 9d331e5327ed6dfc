import numpy as np
from PIL import Image

from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs.resident import as_one_array


class Plain(Source):
    def __init__(self, pictures):
        self.pictures, self.reads = pictures, 0

    def image(self, record, view):
        self.reads += 1
        return Image.new("RGB", *self.pictures[record])


def plain(*pictures):
    return ImageSet.from_source(Plain(pictures), [0] * len(pictures), ["plain"])


def test_pictures_of_any_shape_lie_at_the_top_left():
    images = plain(((4, 2), (9, 9, 9)), ((3, 5), (1, 2, 3)))
    pixels, extents = as_one_array(images, most_bytes=120, longest_side=5, shrink=False)
    assert pixels.shape == (2, 5, 4, 3) and extents.tolist() == [[2, 4], [5, 3]]
    for index, (height, width) in enumerate(extents):
        np.testing.assert_array_equal(pixels[index, :height, :width], images.image(index))


def test_a_grey_set_takes_one_channel():
    images = plain(((4, 4), (9, 9, 9)), ((4, 4), (0, 0, 0)))
    assert as_one_array(images, most_bytes=32, longest_side=4, shrink=False).pixels.shape == (2, 4, 4, 1)


def test_a_large_picture_is_shrunk_only_if_that_is_allowed():
    images = plain(((400, 1), "red"), ((20, 40), "red"))
    assert as_one_array(images, most_bytes=1e6, longest_side=10, shrink=False) is None
    assert as_one_array(images, most_bytes=1e6, longest_side=10, shrink=True).extents.tolist() == [[1, 10], [10, 5]]


def test_a_set_that_cannot_fit_is_not_read_through():
    images = plain(*[((4, 4), "red")] * 1000)
    assert as_one_array(images, most_bytes=47_999, longest_side=4, shrink=False) is None
    assert images.source.reads < 100
