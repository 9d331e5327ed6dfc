import numpy as np
import pytest

from imaginefsl_jax.evaluation import inference
from imaginefsl_jax.inputs.datasets import open_dataset


@pytest.mark.parametrize(("room", "passes"), [(2**20, 3), (100, 4)])
def test_kept_features_serve_their_own_set_alone_and_only_if_they_fit(colours, monkeypatch, room, passes):
    monkeypatch.setattr(inference, "_KEPT_BYTES", room)
    data, kept, calls = open_dataset(colours), inference.KeptFeatures(), []

    def encode(pixels):
        calls.append(len(pixels))
        return pixels.mean((1, 2))

    for images in (data.test, data.test, data.train, data.test):
        options = {"images": images, "size": 8, "tokens": 1}
        np.testing.assert_array_equal(
            inference.collect_outputs(lambda means: means, encode=encode, kept=kept, **options),
            inference.collect_outputs(lambda pixels: pixels.mean((1, 2)), **options),
        )
    assert len(calls) == passes
