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
    rows, originals = np.concatenate([np.zeros((2, 0), int), *_first_matches(looks, looks)], axis=1)
    links = scipy.sparse.coo_array((np.ones(len(rows)), (rows, originals)), (count, count))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]


def copies_among(looks: Looks, originals: Looks) -> list[tuple[int, int]]:
    """For each picture that is a copy of one of `originals`, its row and that of the first such original."""
    return [(row, original) for block in _first_matches(looks, originals) for row, original in block.T.tolist()]


def _first_matches(looks: Looks, originals: Looks) -> Iterator[np.ndarray]:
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
        match = distances < PIXEL_DISTANCE * np.minimum((variances(ours)[:, None] + their_variances) / 2, usual)
        match &= looks.embeddings[first : first + _BLOCK] @ originals.embeddings.T >= _LEAST_COSINE
        rows = np.flatnonzero(match.any(1))
        yield np.stack([first + rows, match[rows].argmax(1)])
