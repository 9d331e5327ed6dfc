"""Image classification sets that TensorFlow Datasets has prepared as ArrayRecord. TensorFlow is not needed."""

import hashlib
import io
import logging
import os
from typing import Any

import numpy as np

from imaginefsl_jax.devices.threads import ordered_map
from imaginefsl_jax.disk import resources
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet, Pairs
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.file_hashes import hash_files
from imaginefsl_jax.inputs.known_sets import KnownSet, by_alias
from imaginefsl_jax.inputs.layouts.split_names import split_named
from imaginefsl_jax.inputs.packed import check_array_record
from imaginefsl_jax.inputs.sources import EncodedSource

logger = logging.getLogger(__name__)

PREFIX = "tfds:"
INFO = "dataset_info.json"


class TfdsSource(EncodedSource):
    """Serialised examples, of which one feature is the picture."""

    portable = True

    def __init__(self, examples: Any, image_key: str, title: str):
        self._examples, self._image_key, self._title = examples, image_key, title

    def features(self, record: int) -> Any:
        from tensorflow_datasets.proto import tf_example_pb2

        return tf_example_pb2.Example.FromString(self._examples[record]).features.feature

    def name(self, record: int, view: int) -> str:
        return f"{self._title}/{record}"

    def content(self, record: int, view: int) -> bytes:
        return self.features(record)[self._image_key].bytes_list.value[0]

    def hashes(self, pairs: Pairs) -> list[bytes | None]:
        """A record is known by the hashes of the split's shards and its number, so no record has to be read."""
        shards = hash_files([os.fspath(path) for path in self._examples._paths])  # It has no public name for them.
        if None in shards:
            return [None] * len(pairs)
        split = hashlib.sha256(b"".join(filter(None, shards)) + self._image_key.encode()).digest()
        return [split + record.to_bytes(8) for record, _ in pairs]


def read_tfds(name: str) -> tuple[dict[str, ImageSet], KnownSet | None]:
    """The splits of `NAME[/CONFIG][:VERSION]` under TFDS_DATA_DIR, or of one prepared version's folder."""
    check_array_record()
    import tensorflow_datasets as tfds

    builder = _prepared(tfds, name)
    info = builder.info
    image_key = _feature(info, tfds.features.Image, "image")
    if image_key is None:
        raise UserError(f"{PREFIX}{name} has no single image feature. Choose an image classification set.")
    label_key = _feature(info, tfds.features.ClassLabel, "label")
    classes = info.features[label_key].names if label_key else ()
    splits = {}
    for written in info.splits:
        if (split := split_named(written)) and split not in splits:
            examples = builder.as_data_source(split=written).data_source
            source = TfdsSource(examples, image_key, f"{PREFIX}{name}/{written}")
            count = info.splits[written].num_examples
            identity = f"{builder.data_dir} {written} {label_key} {info.as_json}"
            labels = _labels(source, count, label_key, identity) if label_key else np.full(count, -1)
            ids = [f"{written}/{record}" for record in range(count)]
            splits[split] = ImageSet.from_source(source, labels, classes, ids=ids)
    return splits, by_alias(info.name)


def _prepared(tfds: Any, name: str) -> Any:
    """A builder that only reads files. `tfds.builder` would ask Google's servers about a set that is not there."""
    from tensorflow_datasets.core import read_only_builder, registered

    remedy = f"Prepare it once, where TensorFlow is installed, with: tfds build {name} --file_format=array_record"
    try:
        if storage.exists(storage.join(name, INFO)):
            builder = tfds.builder_from_directory(name)
        else:
            builder = read_only_builder.builder_from_files(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
    except (registered.DatasetNotFoundError, ValueError) as error:
        where = os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets (TFDS_DATA_DIR)")
        raise UserError(f"{PREFIX}{name} is not in {where}. {remedy}") from error
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(f"{PREFIX}{name} is not stored as ArrayRecord. Set TFDS_DATA_DIR to a new folder. {remedy}")
    return builder


def _feature(info: Any, kind: type, usual: str) -> str | None:
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    for key in (usual, *(info.supervised_keys or ())):
        if key in keys:
            return key
    return keys[0] if len(keys) == 1 else None


def _labels(source: TfdsSource, count: int, key: str, identity: str) -> np.ndarray:
    """Labels lie inside the records, so the first use reads the whole split and later ones read a cache."""
    from imaginefsl_jax.disk.files import write_atomic

    cache = resources.cache("tfds-labels-v1", f"{hashlib.sha256(identity.encode()).hexdigest()}.npy")
    if cache.exists():
        return np.load(cache)
    logger.info("Reading the labels of %d examples, once.", count)
    labels = np.fromiter(
        ordered_map(lambda record: source.features(record)[key].int64_list.value[0], range(count)), int
    )
    stored = io.BytesIO()
    np.save(stored, labels)
    try:
        write_atomic(cache, stored.getvalue())
    except OSError as error:
        logger.warning("Cannot cache the labels in %s: %s.", cache.parent, error.strerror)
    return labels
