import os

import numpy as np
import pytest
import tiny

from imaginefsl_jax.disk import resources
from imaginefsl_jax.evaluation import feature_cache
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.evaluation.feature_cache import FeatureCache
from imaginefsl_jax.image_set import ValueRange
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.inputs.framing import Framing

ENTRY = {"tokens": np.arange(250, dtype=np.float32)}


def entries():
    return sorted(resources.cache("features").glob("*/*"))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(feature_cache, "_SPARE_DISK_BYTES", 0)


@pytest.fixture
def photos(tmp_path):
    return tiny.write_classes(tmp_path / "photos", 2)


@pytest.fixture
def embed(photos, monkeypatch):
    """Gives the embeddings of the 8 photos, and how many of them had to be read."""
    read, frame = [], Framing.__call__
    monkeypatch.setattr(Framing, "__call__", lambda self, image: read.append(image) or frame(self, image))

    def embed(encoder):
        read.clear()
        return encoder.embed_images(open_images(photos)), len(read)

    return embed


def test_a_hit_equals_a_miss(embed, tiny_clip):
    (first, missed), (second, missed_again) = (embed(open_encoder(tiny_clip)) for _ in range(2))
    assert (missed, missed_again) == (8, 0)
    np.testing.assert_array_equal(first, second)


def test_only_a_changed_picture_is_encoded_again(embed, tiny_clip, photos):
    embed(open_encoder(tiny_clip))
    tiny.picture("blue", np.random.default_rng(9)).save(photos / "green" / "0.png")
    (photos / "red" / "1.png").rename(photos / "red" / "renamed.png")
    mixed, missed = embed(open_encoder(tiny_clip))
    assert missed == 1
    np.testing.assert_allclose(mixed, embed(open_encoder(tiny_clip, cache=False))[0], atol=1e-6)


def test_another_tower_precision_framing_or_range_misses(embed, tiny_clip, tmp_path):
    encoder = open_encoder(tiny_clip, precision="float32")
    others = [
        open_encoder(tiny.write_clip(tmp_path / "other", seed=1), precision="float32"),
        open_encoder(tiny_clip, precision="bfloat16"),
        encoder.framed("centre"),
        encoder.framed("whole", ValueRange(0, 4095)),
    ]
    assert [embed(each)[1] for each in (encoder, *others, encoder)] == [8, 8, 8, 8, 8, 0]


@pytest.mark.parametrize("kept", [0, 4, -1])
def test_a_truncated_entry_is_a_miss_and_is_made_again(kept, embed, tiny_clip):
    encoder = open_encoder(tiny_clip)
    first, _ = embed(encoder)
    entries()[0].write_bytes(entries()[0].read_bytes()[:kept])
    again, missed = embed(encoder)
    assert (missed, embed(encoder)[1]) == (1, 0)
    np.testing.assert_allclose(again, first, atol=1e-6)


def test_a_cache_that_is_off_is_neither_written_nor_read(embed, tiny_clip):
    off = open_encoder(tiny_clip, cache=False)
    embed(off)
    off.embed_prompts([["red"]])
    assert not entries()
    embed(open_encoder(tiny_clip))
    assert (len(entries()), embed(off)[1]) == (8, 8)


def test_cached_prompts_equal_fresh_ones(tiny_clip):
    prompts = [["a red", "red"], ["blue"]]
    open_encoder(tiny_clip).embed_prompts([["red"]])
    cached, fresh = (open_encoder(tiny_clip, cache=cache).embed_prompts(prompts) for cache in (True, False))
    assert len(entries()) == 3
    np.testing.assert_allclose(cached, fresh, atol=1e-6)


def test_a_full_cache_drops_what_has_gone_unused_the_longest(monkeypatch):
    monkeypatch.setattr(feature_cache, "_SUBFOLDERS", 1)
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 3500)
    cache = FeatureCache("name")
    for key in "abc":
        cache.put(key, ENTRY)
        for path in entries():
            os.utime(path, (0, path.stat().st_mtime - 10))
    cache.get("a")
    cache.put("d", ENTRY)
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]
    assert sum(path.stat().st_size for path in entries()) <= 3500


def test_a_set_that_would_push_itself_out_is_not_kept():
    FeatureCache("name").put("a", ENTRY, among=feature_cache.MOST_BYTES // 1000)
    assert not entries()


def test_a_folder_that_cannot_be_written_only_misses(tmp_path):
    (tmp_path / "cache").write_text("a file")
    FeatureCache("name").put("a", ENTRY)
    assert FeatureCache("name").get("a") is None
