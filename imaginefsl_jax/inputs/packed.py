"""The format that `pack` writes: ArrayRecord shards of encoded pictures, and an index with their ids and labels.

Each view is a record of its own, so a host that draws two views of four reads only those.
"""

import bisect
import itertools
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet, Pairs
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.file_hashes import hash_files
from imaginefsl_jax.inputs.known_sets import KNOWN_SETS, KnownSet
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.sources import EncodedSource
from imaginefsl_jax.inputs.text_files import read_json

INDEX = "pack.json"
FORMAT_VERSION = 1

Shard = dict[str, Any]  # "file", and for each image in it "ids", "labels" and "views"


def check_array_record() -> None:
    if sys.platform == "win32":
        raise UserError("Packed and TFDS sets need ArrayRecord, which has no Windows build. Use folders, or WSL.")


class PackedSource(EncodedSource):
    """Opens a shard when it is first needed. ArrayRecord reads gs:// itself, one byte range a record."""

    portable = True
    _lock = threading.Lock()

    def __init__(self, folder: str, shards: Sequence[Shard]):
        self._files = [storage.join(folder, shard["file"]) for shard in shards]
        self.ids = [image_id for shard in shards for image_id in shard["ids"]]
        self._views = [count for shard in shards for count in shard["views"]]
        self._ends = list(itertools.accumulate(len(shard["ids"]) for shard in shards))
        self._offsets = [offset for shard in shards for offset in itertools.accumulate([0, *shard["views"]][:-1])]
        self._readers: dict[int, Any] = {}
        self.num_views = max(self._views, default=1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}  # A copy opens the shards for itself.

    def views(self, record: int) -> int:
        return self._views[record]

    def name(self, record: int, view: int) -> str:
        return f"{self.ids[record]} (view {view + 1}) in {self._files[bisect.bisect_right(self._ends, record)]}"

    def content(self, record: int, view: int) -> bytes:
        try:
            reader = self._reader(bisect.bisect_right(self._ends, record))
            return reader.read([self._offsets[record] + view % self._views[record]])[0]
        except (RuntimeError, IndexError, OSError) as error:
            raise PictureError(self.name(record, view), f"the shard is missing or damaged ({error})") from error

    def hashes(self, pairs: Pairs) -> list[bytes | None]:
        """A record is known by its shard's hash and its place there, so no record has to be read."""
        shards = [bisect.bisect_right(self._ends, record) for record, _ in pairs]
        found = hash_files([self._files[shard] for shard in shards])
        places = (self._offsets[record] + view % self._views[record] for record, view in pairs)
        return [shard and shard + place.to_bytes(8) for shard, place in zip(found, places, strict=True)]

    def _reader(self, shard: int) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        with self._lock:
            if shard not in self._readers:
                # Reading ahead only wastes bandwidth when the order is random.
                reader = ArrayRecordReader(self._files[shard], "readahead_buffer_size:0", file_reader_buffer_size=32768)
                if not reader.ok():
                    reader.close()  # This is what raises the cause.
                self._readers[shard] = reader
            return self._readers[shard]


def read_packed(folder: str) -> tuple[dict[str, ImageSet], KnownSet | None]:
    check_array_record()
    path = storage.join(folder, INDEX)
    index = read_json(path)
    try:
        if index["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was packed by a newer release. Upgrade imaginefsl-jax, or pack it again.")
        splits = {}
        for split, shards in index["splits"].items():
            source = PackedSource(folder, shards)
            labels = [label for shard in shards for label in shard["labels"]]
            splits[split] = ImageSet.from_source(source, labels, index["classes"], index["names"], source.ids)
        return splits, KNOWN_SETS.get(index["name"])
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not the index of a packed set. Remove it, or run `pack` again.") from error


def write_shard(path: str, records: Iterable[bytes]) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    from imaginefsl_jax.disk.files import open_atomic

    # ArrayRecord writes local files only.
    with tempfile.TemporaryDirectory() as scratch:
        local = storage.join(scratch, "shard")
        writer = ArrayRecordWriter(local, "group_size:1,uncompressed")
        try:
            for record in records:
                writer.write(record)
        finally:
            writer.close()
        with open(local, "rb") as written, open_atomic(path) as stream:
            shutil.copyfileobj(written, stream)


def index_of(images: ImageSet, name: str, splits: Mapping[str, Sequence[Shard]]) -> dict[str, Any]:
    """The contents of the index, for splits on the class list of `images`."""
    header = {"format_version": FORMAT_VERSION, "name": name}
    return header | {"classes": images.classes, "names": images.names, "splits": splits}
