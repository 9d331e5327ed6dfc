"""Fingerprints and content keys, and the cache of hashes behind them."""

import base64
import hashlib
import os
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax.image_set import ImageSet, Source, ValueRange
from imaginefsl_jax.inputs import file_hashes, hash_cache
from imaginefsl_jax.inputs.controls import with_control
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.inputs.layouts.tfds_sets import TfdsSource
from imaginefsl_jax.inputs.loose import images_from_items
from imaginefsl_jax.inputs.sources import FileSource, separate_views
from imaginefsl_jax.inputs.value_range import with_value_range


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/imaginefsl_jax/file-hashes-v1"


@pytest.fixture
def reads(monkeypatch):
    """The files that were read to be hashed. The clock is ahead, so that every file counts as settled."""
    paths, read = [], file_hashes._read
    monkeypatch.setattr(file_hashes, "_read", lambda batch: paths.extend(batch) or read(batch))
    monkeypatch.setattr(file_hashes, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + 10**10))
    return paths


def paint(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(path)


@pytest.fixture
def root(tmp_path):
    for view in (1, 2):
        for number in range(40):
            paint(tmp_path / f"set/view{view}/{'ab'[number % 2]}/{number}.bmp", 100 * view + number)
    return tmp_path / "set"


@pytest.mark.parametrize("change", [lambda images: images, separate_views, lambda images: with_control(images, "grey")])
def test_every_file_counts_even_with_its_size_and_time_kept(root, change):
    seen = {change(open_images(root)).fingerprint()}
    for path in sorted(root.rglob("*.bmp"))[1::9]:
        before = path.stat()
        paint(path, 1)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        seen.add(change(open_images(root)).fingerprint())
    assert len(seen) == 10


def test_a_second_run_reads_only_what_changed(root, reads):
    images = open_images(root)
    first = images.fingerprint()
    assert len(reads) == 80
    assert (open_images(root).fingerprint(), len(reads)) == (first, 80)
    path = root / "view2/b/7.bmp"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        paint(path, 1)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert images.fingerprint() != first
    assert reads[80:] == [str(path)]


def test_a_file_that_has_just_changed_is_not_remembered(root, reads, monkeypatch):
    path = root / "view1/a/0.bmp"
    monkeypatch.setattr(file_hashes.time, "time_ns", lambda: path.stat().st_ctime_ns + 1000)
    assert file_hashes.hash_files([str(path)]) == file_hashes.hash_files([str(path)])
    assert len(reads) == 2


def test_moving_the_folder_or_losing_the_cache_changes_nothing(root, reads, cache):
    first = open_images(root).fingerprint()
    for number, path in enumerate(cache.iterdir()):
        stored = path.read_bytes()
        path.write_bytes([b"", stored[:70], stored[:60] + b"xx" + stored[62:], bytes(len(stored))][number])
    assert (open_images(root).fingerprint(), len(reads)) == (first, 160)
    assert (open_images(root).fingerprint(), len(reads)) == (first, 160)
    shutil.rmtree(cache)
    cache.write_text("Nothing can be written under a file.")
    assert open_images(shutil.move(root, root.with_name("moved"))).fingerprint() == first


def test_the_cache_is_bounded(root, reads, cache, monkeypatch):
    monkeypatch.setattr(hash_cache, "MOST_BYTES", 9000)
    open_images(root).fingerprint()
    assert len(list(cache.iterdir())) == 2


def test_content_keys(root):
    images = open_images(root)
    keys = images.content_keys()
    assert len({int(key, 16) for key in keys}) == 40
    assert separate_views(images).content_keys()[::2] == keys
    copy = shutil.copy(images.path(3), root / "copy.bmp")
    items = images_from_items([copy, images.image(3), root / "absent.bmp", root])
    assert items.content_keys() == [keys[3], None, None, None]
    assert [items.path(0), items.path(1)] == [str(copy), None]
    assert not set(keys) & set(with_value_range(images, ValueRange(0, 9)).content_keys())
    assert with_control(images, "grey").content_keys() == [None] * 40


def test_a_source_of_ones_own_is_followed_in_full():
    class Shades(Source):
        def __init__(self, odd_one):
            self.odd_one = odd_one

        def image(self, record, view):
            return Image.new("RGB", (1, 1), (record == self.odd_one, 0, 0))

    assert len({ImageSet.from_source(Shades(odd), [-1] * 100).fingerprint() for odd in (1, 2, 2, 97)}) == 3


def test_the_first_formats_fingerprint_is_what_it_was(tmp_path):
    deep = Image.fromarray(np.arange(0, 4096, 16, dtype="u2").reshape(16, 16))
    (tmp_path / "a.bin").write_bytes(b"any bytes")
    files = ImageSet.from_source(FileSource(str(tmp_path), ["a.bin", "absent"]), [0, 1], "ab")
    assert [files.format_1_fingerprint(), images_from_items([deep]).format_1_fingerprint()] == [
        "fc1ed997d27fffaa",
        "2cec56710bbcd85d",
    ]


@pytest.mark.parametrize("checksums", [True, False])
def test_a_bucket_is_not_downloaded(root, monkeypatch, checksums):
    from etils.epath import backend
    from fsspec.implementations.memory import MemoryFileSystem

    class Bucket(MemoryFileSystem):
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs://"))

        def ls(self, path, detail=True):
            listed = super().ls(path, detail)
            for entry in listed if checksums else ():
                entry["md5Hash"] = base64.b64encode(hashlib.md5(self.store[entry["name"]].getvalue()).digest())
            return listed

    bucket, names = Bucket(), [f"view1/a/{number}.bmp" for number in (0, 2, 4)]
    bucket.store, bucket.pseudo_dirs = {}, [""]
    for name in names:
        bucket.pipe(f"gs://bucket/{name}", (root / name).read_bytes())
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: bucket)
    monkeypatch.setattr(FileSource, "content", None)
    remote, local = (ImageSet.from_source(FileSource(at, names), [-1] * 3) for at in ("gs://bucket", str(root)))
    first = remote.fingerprint()
    assert remote.fingerprint() == first and (first == local.fingerprint()) == checksums
    bucket.pipe(f"gs://bucket/{names[1]}", (root / names[0]).read_bytes())
    assert remote.fingerprint() != first


def test_tfds_follows_its_shards_without_parsing_them(tmp_path):
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    from imaginefsl_jax.inputs.packed import write_shard

    def fingerprint(name, records):
        write_shard(str(tmp_path / name), records)
        source = TfdsSource(ArrayRecordDataSource([str(tmp_path / name)]), "image", name)
        return ImageSet.from_source(source, [-1, -1]).fingerprint()

    assert fingerprint("a", [b"x", b"y"]) == fingerprint("b", [b"x", b"y"]) != fingerprint("a", [b"x", b"z"])
