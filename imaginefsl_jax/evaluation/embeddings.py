"""CLIP's unit-length embeddings of images, texts and classes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.evaluation.inference import collect_outputs, compiled, rows_per_device
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.prompts import class_prompts
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.models.clip import Clip
from imaginefsl_jax.models.image_tower import ImageTower
from imaginefsl_jax.models.text_tower import TextTower

# Texts are padded to the first of these that holds them, or else to the whole context.
_LENGTHS = (16, 32)


def _image_embedding(tower: ImageTower, pixels: jax.Array) -> jax.Array:
    return unit(tower.cls(pixels))


def _text_embedding(tower: TextTower, ids: jax.Array) -> jax.Array:
    return unit(tower(ids))


def embed_images(clip: Clip, images: ImageSet) -> np.ndarray:
    return collect_outputs(compiled(_image_embedding, clip.image), images, **clip.loading)


def embed_texts(clip: Clip, texts: Sequence[str]) -> np.ndarray:
    return embed_token_ids(clip.text, clip.tokenizer(texts))


def embed_token_ids(tower: TextTower, ids: np.ndarray) -> np.ndarray:
    apply = compiled(_text_embedding, tower)
    lengths = [length for length in _LENGTHS if length < tower.config.context] + [tower.config.context]
    groups = np.searchsorted(lengths, ids.argmax(-1) + 1)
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


def embed_prompts(clip: Clip, prompts: Sequence[Sequence[str]], tower: Any = None) -> np.ndarray:
    """For each class, the normalised mean of its prompts' embeddings, by CLIP's text tower or one in its place."""
    texts = {text: row for row, text in enumerate(dict.fromkeys(text for group in prompts for text in group))}
    embeddings = embed_token_ids(clip.text if tower is None else tower, clip.tokenizer(list(texts)))
    means = np.stack([embeddings[[texts[text] for text in group]].mean(0) for group in prompts])
    return means / np.linalg.norm(means, axis=-1, keepdims=True)


def embed_classes(clip: Clip, names: Sequence[str], templates: Sequence[str]) -> np.ndarray:
    return embed_prompts(clip, class_prompts(names, templates))
