"""Contrastive losses. Every example of the global batch is a negative for the others."""

import jax
import jax.numpy as jnp

from imaginefsl_jax.layers.norm import unit


def _cosines(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(unit(a), unit(b).T, precision="highest")


def multi_positive(queries: jax.Array, keys: jax.Array, groups: jax.Array, temperature: float) -> jax.Array:
    """SynCLR's loss: a query should pick the keys of its group, all equally. Its own key takes no part."""
    others = ~jnp.eye(len(groups), dtype=bool)
    positive = (groups[:, None] == groups) & others
    log_probabilities = jax.nn.log_softmax(jnp.where(others, _cosines(queries, keys) / temperature, -1e9))
    return -log_probabilities.mean(1, where=positive).mean()


def clip_loss(images: jax.Array, texts: jax.Array, scale: jax.Array) -> jax.Array:
    """Each image should pick its own text, and each text its own image."""
    logits = scale * _cosines(images, texts)
    return -(jnp.diag(jax.nn.log_softmax(logits, 0)) + jnp.diag(jax.nn.log_softmax(logits, 1))).mean() / 2
