"""One labelled collection of images, whether they are files, records, arrays or rendered on demand."""

import dataclasses
import difflib
import hashlib
import logging
import os
import posixpath
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from imaginefsl_jax.class_matching import UNLABELLED, match_classes, name_key
from imaginefsl_jax.errors import UserError, abridged

logger = logging.getLogger(__name__)

Picture = str | os.PathLike | bytes | Image.Image | np.ndarray
Pairs = Sequence[tuple[int, int]]  # a record and a view for each picture

_FORMAT_1_SAMPLES = 32


@dataclasses.dataclass(frozen=True)
class ValueRange:
    """The stored values that become black and white in pictures of more than 8 bits."""

    black: float
    white: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "black", float(self.black))
        object.__setattr__(self, "white", float(self.white))
        if not (-np.inf < self.black < self.white < np.inf or self.black == self.white == 0):
            raise ValueError(f"Black must be below white, and they are {self.black} and {self.white}.")


# No real range is empty. This one asks for the decoding that the models of format 1 were trained on.
FORMAT_1_RANGE = ValueRange(0.0, 0.0)


class Source:
    """Where pixels come from. A subclass needs `image` alone, and is called from several threads at once."""

    num_views = 1
    portable = False  # whether worker processes may read from pickled copies, which must then be small and need no JAX

    def image(self, record: int, view: int) -> Image.Image:
        """One RGB picture, which callers do not modify."""
        raise NotImplementedError

    def reduced(self, record: int, view: int, min_side: int) -> Image.Image:
        """The same picture; where that is quicker, at a lower resolution that keeps `min_side` pixels each way."""
        return self.image(record, view)

    def reduced_if_large(self, record: int, view: int, min_side: int) -> Image.Image:
        """As `reduced` for a photo of many megapixels, and exactly as `image` for any other picture."""
        return self.image(record, view)

    def name(self, record: int, view: int) -> str:
        """What a message calls this picture."""
        return f"number {record}"

    def views(self, record: int) -> int:
        """How many views this record has, which is fewer than `num_views` where some are missing."""
        return self.num_views

    def content(self, record: int, view: int) -> bytes:
        """The picture as it is stored."""
        image = self.image(record, view)
        return repr(image.size).encode() + image.tobytes()

    def signatures(self, records: np.ndarray) -> np.ndarray | None:
        """A cheap number per record that is equal for equal content, such as a file's size; None if there is none."""
        return None

    def path(self, record: int, view: int) -> str | None:
        """The picture's own file, if it has one."""
        return None

    def undecoded(self, record: int, view: int) -> Picture | None:
        """What `image` decodes, if that can have more than 8 bits."""
        return None

    def with_value_range(self, value_range: ValueRange | None) -> "Source":
        """The same pictures, with those of more than 8 bits scaled by this range."""
        return self

    def content_keys(self, pairs: Pairs) -> list[str | None]:
        """For each stored picture, a hash that changes whenever its decoded pixels do."""
        return [None] * len(pairs)

    def identities(self, pairs: Pairs) -> Iterator[bytes]:
        """Bytes that together change whenever any of these pictures does."""
        for (record, view), key in zip(pairs, self.content_keys(pairs), strict=True):
            yield key.encode() if key else content_or_mark(self, record, view)


class ArraySource(Source):
    """Pictures held in memory as uint8 [N, V, H, W, 3]."""

    def __init__(self, pixels: np.ndarray):
        self.pixels = pixels
        self.num_views = pixels.shape[1]

    def image(self, record: int, view: int) -> Image.Image:
        return Image.fromarray(self.pixels[record, view])

    def signatures(self, records: np.ndarray) -> np.ndarray:
        return np.array([zlib.crc32(self.pixels[record].tobytes()) for record in records], np.int64)

    def identities(self, pairs: Pairs) -> Iterator[bytes]:
        yield repr(self.pixels.shape[2:]).encode()
        yield from (self.pixels[record, view].tobytes() for record, view in pairs)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """Records of a source with their labels. Shots, splits and pruning are selections that share the source."""

    source: Source
    records: np.ndarray  # which record of the source each image is
    labels: np.ndarray  # int32 positions in `classes`, or UNLABELLED
    classes: tuple[str, ...]  # as the user wrote them
    names: tuple[str, ...]  # for prompts; "" where a class's label means nothing
    ids: Sequence[str]

    @classmethod
    def from_source(
        cls,
        source: Source,
        labels: ArrayLike,
        classes: Iterable[str] = (),
        names: Iterable[str] | None = None,
        ids: Sequence[str] | None = None,
    ) -> "ImageSet":
        """Records 0 to len(labels) - 1 of `source`. Names default to the classes, and ids to the record numbers."""
        numbers = np.asarray(labels, np.int32)
        classes = tuple(map(str, classes))
        names = classes if names is None else tuple(names)
        ids = [str(record) for record in range(len(numbers))] if ids is None else ids
        if len(names) != len(classes) or len(ids) != len(numbers):
            raise ValueError("An image set needs one name for each class and one id for each label.")
        if len(numbers) and not UNLABELLED <= numbers.min() <= numbers.max() < len(classes):
            raise ValueError(f"Labels run from {numbers.min()} to {numbers.max()} with {len(classes)} classes.")
        return cls(source, np.arange(len(numbers)), numbers, classes, names, ids)

    @classmethod
    def from_arrays(
        cls,
        pixels: ArrayLike,
        labels: ArrayLike | None = None,
        classes: Iterable[str] = (),
        names: Iterable[str] | None = None,
    ) -> "ImageSet":
        """A set from uint8 pixels, [N, H, W, 3] or, with V views of each image, [N, V, H, W, 3]."""
        pixels = np.asarray(pixels)
        if pixels.dtype != np.uint8 or pixels.ndim not in (4, 5) or pixels.shape[-1] != 3:
            raise ValueError(f"Expected uint8 [N, H, W, 3] or [N, V, H, W, 3], not {pixels.dtype} {pixels.shape}.")
        labels = np.full(len(pixels), UNLABELLED) if labels is None else np.asarray(labels)
        if len(labels) != len(pixels):
            raise ValueError(f"There are {len(pixels)} images and {len(labels)} labels.")
        return cls.from_source(ArraySource(pixels if pixels.ndim == 5 else pixels[:, None]), labels, classes, names)

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images, {len(self.classes)} classes, {self.num_views} views)"

    @property
    def num_views(self) -> int:
        return self.source.num_views

    def image(self, index: int, view: int = 0) -> Image.Image:
        return self.source.image(int(self.records[index]), view)

    def path(self, index: int) -> str | None:
        """The file of an image's first view; None for a picture in memory, in a pack or in TFDS."""
        return self.source.path(int(self.records[index]), 0)

    def pairs(self) -> list[tuple[int, int]]:
        """The record and the view of every picture."""
        return [(record, view) for record in self.records.tolist() for view in range(self.source.views(record))]

    def content_keys(self) -> list[str | None]:
        """For each image, a hash that identifies the decoded pixels of its first view.

        It is None for a picture that is in memory or derived from another, and for a file that cannot be opened.
        """
        return self.source.content_keys([(record, 0) for record in self.records.tolist()])

    def counts(self) -> np.ndarray:
        """The number of images in each class."""
        return np.bincount(self.labels[self.labels != UNLABELLED], minlength=len(self.classes))

    def select(self, indices: ArrayLike) -> "ImageSet":
        """The images at `indices` (or under a boolean mask), in that order, on the same class list."""
        rows = np.asarray(indices)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
        ids = [self.ids[row] for row in rows.tolist()]
        return dataclasses.replace(self, records=self.records[rows], labels=self.labels[rows], ids=ids)

    def spread(self, count: int) -> "ImageSet":
        """At most `count` images, evenly spaced."""
        return self if len(self) <= count else self.select(np.linspace(0, len(self) - 1, count).astype(int))

    def shots(self, k: int, seed: int) -> "ImageSet":
        """`k` images of each class, among them the ones that a smaller `k` picks with this seed.

        Images are ranked by a hash of the seed, their class and their file name, so the choice does not depend on
        listing order, on the machine, on the other classes or on where the folder is.
        """
        if k < 1:
            raise UserError(f"The number of shots must be at least 1, not {k}.")
        keys = [name_key(label) for label in self.classes]
        ranked: list[list[tuple[bytes, str, int]]] = [[] for _ in keys]
        for index, (label, image_id) in enumerate(zip(self.labels.tolist(), self.ids, strict=True)):
            if label != UNLABELLED:
                image_id = unicodedata.normalize("NFC", image_id)
                stem = posixpath.splitext(posixpath.basename(image_id))[0]
                rank = hashlib.sha256(_utf8(f"{seed}/{keys[label]}/{stem}")).digest()
                ranked[label].append((rank, image_id, index))
        short = [f"{label} ({len(rows)})" for label, rows in zip(self.classes, ranked, strict=True) if len(rows) < k]
        if short:
            logger.warning("These classes have fewer than %d pictures and keep all they have: %s.", k, abridged(short))
        return self.select(sorted(index for rows in ranked for _, _, index in sorted(rows)[:k]))

    def with_classes(
        self, classes: Sequence[str], names: Sequence[str] | None = None, *, drop: bool = False
    ) -> "ImageSet":
        """The same images, labelled by position in `classes`. Classes are matched by name, never by position.

        Giving the target's `names` lets them match too, and they become the result's names. A target class that this
        set lacks stays, without images. Images of a class that the target lacks are an error unless `drop` is set.
        """
        mapping = match_classes(self.classes, self.names, classes, names or classes)
        strangers = [self.classes[label] for label in np.flatnonzero((mapping == UNLABELLED) & (self.counts() > 0))]
        if strangers and not drop:
            close = difflib.get_close_matches(strangers[0], classes, n=1)
            raise UserError(
                f"These classes are not among the {len(classes)} expected ones ({abridged(classes)}): "
                f"{abridged(strangers)}. Rename or remove them, or add training pictures for them."
                + (f" Is {strangers[0]!r} meant to be {close[0]!r}?" if close else "")
            )
        labels = np.append(mapping, UNLABELLED)[self.labels].astype(np.int32)
        if (labels == UNLABELLED).any():
            causes = strangers + ["no class"] * bool((self.labels == UNLABELLED).any())
            logger.warning("Leaving out %d pictures of: %s.", (labels == UNLABELLED).sum(), abridged(causes))
        if names is None:
            known = dict(zip(mapping.tolist(), self.names, strict=True))
            names = [known.get(position, label) for position, label in enumerate(classes)]
        relabelled = dataclasses.replace(self, labels=labels, classes=tuple(classes), names=tuple(names))
        return relabelled.select(labels != UNLABELLED)

    def select_classes(self, classes: Sequence[str]) -> "ImageSet":
        """The images of some of the classes, labelled by position in `classes`, as base-to-new needs."""
        chosen = match_classes(classes, classes, self.classes, self.names)
        if unknown := [label for label, found in zip(classes, chosen, strict=True) if found == UNLABELLED]:
            raise UserError(f"There is no class {abridged(unknown)}. The classes are {abridged(self.classes)}.")
        kept = self.select(np.isin(self.labels, chosen))
        return kept.with_classes([self.classes[label] for label in chosen], [self.names[label] for label in chosen])

    def fingerprint(self) -> str:
        """A hash of the ids, labels, names and the contents of every view. It survives moving the folder."""
        digest = self._hash_of_labels()
        digest.update(np.array([self.source.views(record) for record in self.records.tolist()], "<i4").tobytes())
        for identity in self.source.identities(self.pairs()):
            digest.update(identity)
        return digest.hexdigest()[:16]

    def format_1_fingerprint(self) -> str:
        """What workdirs of format 1 recorded: the ids, labels, names, file sizes and a spread of contents."""
        digest, source = self._hash_of_labels(), self.source.with_value_range(FORMAT_1_RANGE)
        if (signatures := source.signatures(self.records)) is not None:
            digest.update(signatures.astype("<i8").tobytes())
        for record in self.records[:: max(1, -(-len(self) // _FORMAT_1_SAMPLES))].tolist():
            digest.update(content_or_mark(source, record, 0))
        return digest.hexdigest()[:16]

    def _hash_of_labels(self) -> "hashlib._Hash":
        digest = hashlib.sha256(_utf8("\0".join([str(self.num_views), *self.classes, *self.names, *self.ids])))
        digest.update(self.labels.astype("<i4").tobytes())
        return digest


def content_or_mark(source: Source, record: int, view: int) -> bytes:
    """What a fingerprint takes for a picture that has no hash."""
    try:
        return source.content(record, view)
    except UserError:  # Whoever uses the picture names it, and decides whether it is fatal.
        return b"unreadable"


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")  # File names need not be valid UTF-8.
