"""Runs a model over an image set, on every device, in batches of a fixed shape."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.evaluation.feature_cache import Entry, FeatureCache
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.inputs.loader import evaluation_batches
from imaginefsl_jax.inputs.value_range import with_value_range

# Tokens in one device's batch. A CPU is quickest when a layer's activations stay in its caches.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 1600, 25_600
_FEWEST_CPU_TOKENS = 256  # With far fewer, reading the weights takes as long as the products.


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


def stream_outputs(
    apply: Callable[[Any], Any],
    images: ImageSet,
    *,
    preprocessing: Preprocessing,
    tokens: int,
    description: str = "pictures",
    encode: Callable[[jax.Array], Any] = lambda pixels: pixels,
    cache: FeatureCache | None = None,
    on_error: Callable[[int, str], None] | None = None,
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yields the indices of each batch's images and `apply(encode(pixels))`, on the host and without padding.

    Images whose features are in `cache` come first. A damaged picture raises, unless there is an `on_error` to tell.
    """
    images = with_value_range(images, preprocessing.value_range)
    batch_size = _batch_size(tokens, len(images))
    keys = images.content_keys() if cache else [None] * len(images)
    fresh = np.ones(len(images), bool)
    with progress_bar(description, len(images), "picture") as bar:
        for indices, features in _cached_batches(cache, keys, batch_size) if cache else ():
            fresh[indices] = False
            bar.update(len(indices))
            yield indices, _rows(jax.device_get(apply(sharding.shard_rows(features))), slice(len(indices)))

        wanted = np.flatnonzero(fresh)
        batches = evaluation_batches(
            images if fresh.all() else images.select(wanted),
            batch_size=batch_size,
            framing=preprocessing.framing,
            rows=sharding.host_rows(batch_size),
            on_error=on_error and (lambda row, message: on_error(int(wanted[row]), message)),
        )
        pending: collections.deque = collections.deque()

        def finished(keep: int) -> Iterator[tuple[np.ndarray, Any]]:
            while len(pending) > keep:
                rows, valid, features, outputs = sharding.to_host(pending.popleft())
                for row in np.flatnonzero(valid):
                    if cache and (key := keys[wanted[rows[row]]]):
                        cache.put(key, _rows(features, row), among=len(images))
                bar.update(min(batch_size, len(images) - bar.n))
                yield wanted[rows[valid]], _rows(outputs, valid)

        with contextlib.closing(batches):
            for batch in map(sharding.shard_rows, batches):
                features = encode(batch["image"])
                pending.append((batch["index"], batch["valid"], features if cache else {}, apply(features)))
                yield from finished(keep=1)
        yield from finished(keep=0)


def _batch_size(tokens: int, count: int) -> int:
    """At most three sizes, so that a few pictures are not padded to a full batch and there is little to compile."""
    rows, devices = rows_per_device(tokens), jax.device_count()
    if not sharding.one_cpu():
        return (max(1, rows // 16) if count <= rows * devices // 4 else rows) * devices
    if count >= 4 * rows:
        return rows
    small = max(1, _FEWEST_CPU_TOKENS // tokens)
    return small if count >= small else 1


def _cached_batches(
    cache: FeatureCache, keys: Sequence[str | None], batch_size: int
) -> Iterator[tuple[np.ndarray, Entry]]:
    """The indices of the keys that the cache has, in batches, with their features padded to the batch size."""
    hits = ((index, entry) for index, key in enumerate(keys) if key and (entry := cache.get(key)))
    while batch := list(itertools.islice(hits, batch_size)):
        indices, entries = zip(*batch, strict=True)
        padded = entries + entries[:1] * (batch_size - len(entries))
        yield np.array(indices), {name: np.stack([entry[name] for entry in padded]) for name in entries[0]}


def _rows(tree: Any, chosen: Any) -> Any:
    return jax.tree.map(lambda rows: rows[chosen], tree)


def collect_outputs(apply: Callable[[Any], Any], images: ImageSet, **options: Any) -> Any:
    """All of `stream_outputs`, with a row for each image. That of a picture which was passed over has zeros."""
    collected = None
    for indices, outputs in stream_outputs(apply, images, **options):
        if collected is None:
            collected = jax.tree.map(lambda rows: np.zeros((len(images), *rows.shape[1:]), rows.dtype), outputs)
        for whole, rows in zip(jax.tree.leaves(collected), jax.tree.leaves(outputs), strict=True):
            whole[indices] = rows
    if collected is None:
        raise UserError(f"None of the pictures can be read: {abridged(images.ids)}. Replace them.")
    return collected
