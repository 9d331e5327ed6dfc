"""Finds pictures that are copies of each other, although resized, saved again or mirrored."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.csgraph

THUMBNAIL = 16
# Different pictures of one thing can have embeddings as close as those of copies, so the pixels must match too: their
# mean squared difference must be under this share of their variance.
PIXEL_DISTANCE = 0.1
# In squared grey levels. It lets flat pictures, such as a safety checker's black squares, match each other.
_VARIANCE_FLOOR = 4.0
_LEAST_COSINE = 0.8
# Digits and icons come in crowds, whose members are often that close. So a copy must also stand out, at under a share
# of the distance to the last of its nearest neighbours. A picture may have more copies than that, so a far smaller
# share of the variance always does.
_NEIGHBOURS, _CROWD_SHARE, _SURE_SHARE = 6, 0.06, 0.002
# Compression changes all pixels a little, and another stroke or object changes a few a lot. A neighbour need not stand
# out if no pixel differs by more than this many grey levels and this share of the deviation.
_NOISE_LEVELS, _NOISE_SHARE = 10.0, 0.2
_BLOCK = 1024


@dataclasses.dataclass(frozen=True)
class Looks:
    """What tells pictures apart, with a row for each."""

    embeddings: np.ndarray  # of unit length
    thumbnails: np.ndarray

    def select(self, rows: np.ndarray) -> "Looks":
        return Looks(self.embeddings[rows], self.thumbnails[rows])


def thumbnails(pixels: jax.Array) -> jax.Array:
    return jax.image.resize(pixels.astype(jnp.float32), (len(pixels), THUMBNAIL, THUMBNAIL, 3), "bilinear")


def variances(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails.reshape(len(thumbnails), -1, 3).var(axis=1).mean(axis=1) + _VARIANCE_FLOOR


def copy_groups(looks: Looks) -> np.ndarray:
    """A number for each picture, which it shares with its copies and with theirs."""
    count = len(looks.embeddings)
    groups = np.arange(count)
    for first, match in _matches(looks, looks):
        rows, originals = np.nonzero(match)
        links = scipy.sparse.coo_array((np.ones(len(rows)), (groups[first + rows], groups[originals])), (count, count))
        groups = scipy.sparse.csgraph.connected_components(links, directed=False)[1][groups]
    return groups


def copies_among(looks: Looks, originals: Looks) -> list[tuple[int, int]]:
    """For each picture that is a copy of one of `originals`, its row and that of the first such original."""
    return [
        (first + row, int(match[row].argmax()))
        for first, match in _matches(looks, originals)
        for row in np.flatnonzero(match.any(1)).tolist()
    ]


def _matches(looks: Looks, originals: Looks) -> Iterator[tuple[int, np.ndarray]]:
    """For each block of pictures, its first row, and whether each of them is a copy of each original."""
    if not len(originals.thumbnails):
        return
    mean = originals.thumbnails.mean()
    theirs = (originals.thumbnails - mean).reshape(len(originals.thumbnails), -1)
    their_squares, their_variances = np.square(theirs).mean(1), variances(originals.thumbnails)
    # Pictures from a fixed camera are all alike, so copies must also be far closer than the set's pictures usually are.
    usual = 2 * theirs.var(0).mean() + _VARIANCE_FLOOR
    for first in range(0, len(looks.embeddings), _BLOCK):
        ours = looks.thumbnails[first : first + _BLOCK] - mean
        products = np.maximum(*(side.reshape(len(ours), -1) @ theirs.T for side in (ours, ours[:, :, ::-1])))
        distances = np.square(ours).mean((1, 2, 3))[:, None] + their_squares - 2 * products / theirs.shape[1]
        scales = np.minimum((variances(ours)[:, None] + their_variances) / 2, usual)
        nearest = np.argpartition(distances, min(_NEIGHBOURS, len(theirs)) - 1)[:, :_NEIGHBOURS]
        pairs = np.arange(len(ours))[:, None], nearest
        crowd = distances[pairs].max(1, keepdims=True)
        match = distances < _CROWD_SHARE * crowd + _SURE_SHARE * scales + PIXEL_DISTANCE * _VARIANCE_FLOOR
        match[pairs] |= _differ_by_noise(ours, theirs[nearest])
        match &= distances < PIXEL_DISTANCE * scales
        match &= looks.embeddings[first : first + _BLOCK] @ originals.embeddings.T >= _LEAST_COSINE
        yield first, match


def _differ_by_noise(thumbnails: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each picture and each of its `others`, which are flattened."""
    sides = (side.reshape(len(side), 1, -1) for side in (thumbnails, thumbnails[:, :, ::-1]))
    largest = np.minimum(*(np.abs(side - others).max(2) for side in sides))
    return largest < _NOISE_LEVELS + _NOISE_SHARE * np.sqrt(variances(thumbnails))[:, None]
