"""Chooses the pictures that are most worth labelling: those that together resemble as many of the others as can be."""

import heapq
import logging

import numpy as np

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.encoder import Encoder
from imaginefsl_jax.evaluation.inference import stream_outputs
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.near_copies import Looks, copy_groups
from imaginefsl_jax.methods.instant.head import Instant
from imaginefsl_jax.methods.predictor import OnError, Predictor

# `choose` holds a square matrix with a row for each picture.
MOST_COMPARED = 10_000
# A picture's weight falls by a factor of e for each step by which its cosine with the nearest fifth of the others is
# under the median. One with two near neighbours may be of a rare class, and keeps a little weight.
_BULK, _STEP, _RARE = 0.2, 0.05, 0.1
_WHEN_SURE = 0.1  # the weight of a picture of which a model has no doubt
# A model keeps no pixels, so a copy of a shot is told by its distance: next to none, or this share of the usual one.
_SAME, _COPY_SHARE = 1e-5, 0.25
_logger = logging.getLogger(__name__)


def suggest(
    images: ImageSet, count: int, predictor_or_encoder: Predictor | Encoder, on_error: OnError = None
) -> np.ndarray:
    """The indices of at most `count` pictures, best first."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise UserError(f"count must be a whole number of at least 1, not {count!r}.")
    sample = np.linspace(0, len(images) - 1, min(len(images), MOST_COMPARED)).astype(int)
    if len(sample) < len(images):
        _logger.info("suggest has room for %d of the pictures, and takes them evenly.", len(sample))
    report = on_error and (lambda row, message: on_error(int(sample[row]), message))
    if isinstance(predictor_or_encoder, Predictor):
        chosen = sample[_with_model(images.select(sample), count, predictor_or_encoder, report)]
    else:
        chosen = sample[_without_model(images.select(sample), count, predictor_or_encoder, report)]
    if len(chosen) < count:
        _logger.info("Only %d of the pictures are worth labelling, once copies and strangers are out.", len(chosen))
    return chosen


def choose(looks: Looks, count: int, shots: np.ndarray | None = None, doubts: np.ndarray | None = None) -> np.ndarray:
    """Rows of `looks`, best first, and no two of them copies.

    `shots` are the embeddings of pictures that have labels already, and `doubts` say from 0 to 1 how unsure a model is
    of each row.
    """
    rows = np.sort(np.unique(copy_groups(looks), return_index=True)[1])
    if shots is not None:
        rows = rows[~_copies_of_shots(looks.embeddings[rows], shots)]
    if not len(rows):
        return rows
    embeddings = looks.embeddings[rows]
    weights = _typicality(embeddings) if shots is None else np.ones(len(rows), np.float32)
    centre = weights @ embeddings / weights.sum()
    if doubts is not None:
        weights *= _WHEN_SURE + doubts[rows]
    places = _directions(embeddings - centre)
    covered = np.zeros_like(weights) if shots is None else (places @ _directions(shots - centre).T).max(1, initial=0)
    return rows[_cover(places @ places.T, weights, covered, count)]


def _without_model(images: ImageSet, count: int, encoder: Encoder, on_error: OnError) -> np.ndarray:
    model = Instant.outline(encoder, 2)  # Its features are cached, and a later fit finds them.
    batches = stream_outputs(
        lambda features: (model.embedding(features), features["thumbnail"]),
        images,
        on_error=on_error,
        **model.frozen_pass(encoder),
    )
    if not (found := [(indices, *outputs) for indices, outputs in batches]):
        return np.zeros(0, int)
    indices, embeddings, thumbnails = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(indices)
    return indices[order][choose(Looks(embeddings, thumbnails).select(order), count)]


def _with_model(images: ImageSet, count: int, predictor: Predictor, on_error: OnError) -> np.ndarray:
    if predictor.encoder is None:
        raise UserError("Only a few-shot model can suggest pictures. Give one of those, or no model.")
    opinions = predictor.opinions(images, looks=True, on_error=on_error)
    known = np.flatnonzero(~opinions.unknown)
    if opinions.looks is None or not len(known):
        return known
    shots = np.asarray(predictor.familiarity.shots[...]) if predictor.familiarity else None
    first, second = opinions.probabilities[known].T
    return opinions.indices[known][choose(opinions.looks.select(known), count, shots, 1 - first + second)]


def _copies_of_shots(embeddings: np.ndarray, shots: np.ndarray) -> np.ndarray:
    distances = 1 - (embeddings @ shots.T).max(1)
    others = distances[distances > _SAME]
    return distances <= max(_SAME, _COPY_SHARE * np.median(others) if len(others) else 0)


def _typicality(embeddings: np.ndarray) -> np.ndarray:
    """1 for most pictures, and less for those that lie far from the bulk."""
    cosines, last = embeddings @ embeddings.T, len(embeddings) - 1
    cosines.sort(axis=1)
    company = cosines[:, [last - round(_BULK * last), max(0, last - 2)]]
    of_bulk, of_neighbours = np.exp(np.minimum(company - np.median(company, axis=0), 0) / _STEP).T
    return np.maximum(of_bulk, _RARE * of_neighbours)


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _cover(likeness: np.ndarray, weights: np.ndarray, covered: np.ndarray, count: int) -> list[int]:
    """Each pick most raises the weighted sum, over the pictures, of the likeness to the nearest pick.

    A row's gain can only fall, so it is computed again only when the row comes to the head of the queue.
    """
    queue = [(-np.inf, row) for row in range(len(likeness))]
    chosen: list[int] = []
    while queue and len(chosen) < count:
        row = heapq.heappop(queue)[1]
        entry = (-float(np.maximum(likeness[row] - covered, 0) @ weights), row)
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(row)
            covered = np.maximum(covered, likeness[row])
    return chosen
