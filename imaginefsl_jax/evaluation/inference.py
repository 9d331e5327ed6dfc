"""Runs a model over an image set, on every device, in batches of one fixed shape."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.loader import evaluation_batches

# Tokens in one device's batch. A CPU is quickest when a layer's activations stay in its caches.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 1600, 25_600
_KEPT_BYTES = 2**32


def rows_per_device(tokens: int) -> int:
    """How many examples of this many tokens a device takes at once: a power of two."""
    budget = _CPU_TOKENS if jax.default_backend() == "cpu" else _ACCELERATOR_TOKENS
    return min(512, 1 << max(1, budget // tokens).bit_length() - 1)


def compiled(function: Callable[..., Any], model: nnx.Module) -> Callable[..., Any]:
    """`function(model, *inputs)`, compiled once for all models of the same structure."""
    return functools.partial(_compile(function, nnx.graphdef(model)), sharding.replicate(weights.arrays(model)))


@functools.lru_cache(maxsize=32)
def _compile(function: Callable[..., Any], structure: nnx.GraphDef) -> Callable[..., Any]:
    return jax.jit(lambda arrays, *inputs: function(weights.assemble(structure, arrays), *inputs))


class KeptFeatures:
    """The last set's encoded batches, up to 4 GiB, for runs that share an encoder and are scored one after another."""

    def __init__(self) -> None:
        self._fingerprint = ""
        self._batches: list[Any] = []

    def batches(self, images: ImageSet, fresh: Iterator[Any]) -> Iterator[Any]:
        fingerprint = images.fingerprint()
        if fingerprint == self._fingerprint:
            yield from self._batches
            return
        self._fingerprint, self._batches = "", []
        for batch in fresh:
            fits = sum(part.nbytes // len(part) for part in jax.tree.leaves(batch)) * len(images) <= _KEPT_BYTES
            if fits:
                self._batches.append(batch)
            yield batch
        self._fingerprint = fingerprint if self._batches else ""


def stream_outputs(
    apply: Callable[[Any], Any],
    images: ImageSet,
    *,
    size: int,
    tokens: int,
    description: str = "images",
    encode: Callable[[jax.Array], Any] = lambda pixels: pixels,
    kept: KeptFeatures | None = None,
    **loading: Any,
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yields the indices of each batch's images and `apply(encode(pixels))`, on the host and without padding.

    `loading` goes to `evaluation_batches`: `resize`, and `on_error` to pass over damaged pictures.
    """
    batch_size = rows_per_device(tokens) * jax.device_count()
    batches = evaluation_batches(
        images, batch_size=batch_size, size=size, rows=sharding.host_rows(batch_size), **loading
    )
    pending: collections.deque = collections.deque()
    with contextlib.closing(batches), progress_bar(description, len(images), "image") as bar:

        def finished(keep: int) -> Iterator[tuple[np.ndarray, Any]]:
            while len(pending) > keep:
                indices, valid, outputs = sharding.to_host(pending.popleft())
                bar.update(min(batch_size, len(images) - bar.n))
                yield indices[valid], jax.tree.map(lambda rows, valid=valid: rows[valid], outputs)

        encoded = ((rows["index"], rows["valid"], encode(rows["image"])) for rows in map(sharding.shard_rows, batches))
        for indices, valid, features in kept.batches(images, encoded) if kept else encoded:
            pending.append((indices, valid, apply(features)))
            yield from finished(keep=1)
        yield from finished(keep=0)


def collect_outputs(apply: Callable[[Any], Any], images: ImageSet, **options: Any) -> Any:
    """All of `stream_outputs`, with a row for each image."""
    collected = None
    for indices, outputs in stream_outputs(apply, images, **options):
        if collected is None:
            collected = jax.tree.map(lambda rows: np.zeros((len(images), *rows.shape[1:]), rows.dtype), outputs)
        for whole, rows in zip(jax.tree.leaves(collected), jax.tree.leaves(outputs), strict=True):
            whole[indices] = rows
    return collected
