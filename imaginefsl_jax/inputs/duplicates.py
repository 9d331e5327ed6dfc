"""Finds pictures that two sets share, which would make a test score too good."""

import hashlib
from collections.abc import Iterator

import numpy as np

from imaginefsl_jax.devices.threads import ordered_map
from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.sources import EncodedSource


def shared_pictures(train: ImageSet, test: ImageSet) -> list[tuple[str, str]]:
    """(train id, test id) for each test image that is a copy of a training image. Re-encoded copies are not found.

    Files are compared by size first, so few of them are read.
    """
    if type(train.source) is type(test.source):
        ours, theirs = train.source.signatures(train.records), test.source.signatures(test.records)
        if ours is not None and theirs is not None:
            train, test = train.select(np.isin(ours, theirs)), test.select(np.isin(theirs, ours))
    encoded = isinstance(train.source, EncodedSource) and isinstance(test.source, EncodedSource)
    seen = {digest: image_id for image_id, digest in _digests(train, encoded) if digest}
    return [(seen[digest], image_id) for image_id, digest in _digests(test, encoded) if digest in seen]


def _digests(images: ImageSet, encoded: bool) -> Iterator[tuple[str, bytes]]:
    def digest(record: int) -> bytes:
        try:
            content = images.source.content(record, 0) if encoded else Source.content(images.source, record, 0)
        except PictureError:  # Whoever uses the picture names it.
            return b""
        return hashlib.sha256(content).digest() if content else b""

    return zip(images.ids, ordered_map(digest, images.records.tolist()), strict=True)
