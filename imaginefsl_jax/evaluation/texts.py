"""Unit-length embeddings of prompts and of the classes that they describe."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.text_tower import TextTower
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.evaluation.feature_cache import FeatureCache
from imaginefsl_jax.evaluation.inference import compiled, rows_per_device
from imaginefsl_jax.layers.norm import unit

# Where padding changes nothing, texts are padded to the first of these that holds them, or else to the whole context.
_LENGTHS = (16, 32)


def _text_embedding(tower: TextTower, ids: jax.Array) -> jax.Array:
    return unit(tower(ids))


def embed_token_ids(tower: TextTower, ids: np.ndarray) -> np.ndarray:
    apply = compiled(_text_embedding, tower)
    lengths = [length for length in _LENGTHS if length < tower.config.context] + [tower.config.context]
    groups = np.searchsorted(lengths, tower.config.read_at(ids) + 1)
    embeddings = np.zeros((len(ids), tower.config.output), np.float32)
    with progress_bar("prompts", len(ids), "prompt") as bar:
        for group, length in enumerate(lengths):
            members = np.flatnonzero(groups == group)
            size = rows_per_device(length) * jax.device_count()
            for first in range(0, len(members), size):
                rows = members[first : first + size]
                padded = ids[np.resize(rows, size), :length][sharding.host_rows(size)]
                embeddings[rows] = sharding.to_host(apply(sharding.shard_rows(padded)))[: len(rows)]
                bar.update(len(rows))
    return embeddings


def embed_prompts(
    clip: Backbone, prompts: Sequence[Sequence[str]], tower: Any = None, cache: FeatureCache | None = None
) -> np.ndarray:
    """For each class, the normalised mean of its prompts' embeddings, by the text tower or one in its place.

    If `cache` has every prompt, the text tower is not even read.
    """
    texts = list(dict.fromkeys(text for group in prompts for text in group))
    known = {text: entry["embedding"] for text in texts if cache and (entry := cache.get(text))}
    if missing := [text for text in texts if text not in known]:
        embeddings = embed_token_ids(clip.text if tower is None else tower, clip.tokenizer(missing))
        for text, embedding in zip(missing, embeddings, strict=True):
            known[text] = embedding
            if cache:
                cache.put(text, {"embedding": embedding})
    means = np.stack([np.mean([known[text] for text in group], axis=0) for group in prompts])
    return means / np.linalg.norm(means, axis=-1, keepdims=True)


def alike_classes(embeddings: np.ndarray) -> list[list[int]]:
    """The groups of classes whose prompts came out the same."""
    direction = np.random.default_rng(0).standard_normal(embeddings.shape[1])
    order = np.argsort(embeddings @ direction, kind="stable")
    differs = np.abs(np.diff(embeddings[order], axis=0)).max(1, initial=0) > 1e-6
    return sorted(sorted(group.tolist()) for group in np.split(order, np.flatnonzero(differs) + 1) if len(group) > 1)
