import shutil

import numpy as np

from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.inputs.duplicates import shared_pictures


def test_copies_are_found_under_any_name_and_equal_sizes_are_not_enough(write_pictures):
    root = write_pictures("train/cat/1.png", "train/dog/2.png", "test/cat/1.png")
    shutil.copy(root / "train/dog/2.png", root / "test/cat/copy.png")
    (root / "train/cat/empty.png").touch()
    (root / "test/cat/empty.png").touch()
    data = open_dataset(root)
    assert shared_pictures(data.train, data.test) == [("train/dog/2.png", "test/cat/copy.png")]
    arrays = ImageSet.from_arrays(np.stack([data.train.image(0)]))
    assert shared_pictures(data.train, arrays) == [("train/cat/1.png", "0")]
