"""DINO's self-distillation: the teacher's centred, sharpened targets and the student's cross-entropy with them."""

import jax
import jax.numpy as jnp


def teacher_targets(logits: jax.Array, centre: jax.Array, temperature: jax.Array) -> jax.Array:
    return jax.nn.softmax((logits - centre) / temperature)


def cross_entropy(targets: jax.Array, logits: jax.Array, temperature: float) -> jax.Array:
    return -(targets * jax.nn.log_softmax(logits / temperature)).sum(-1)


def entropy(probabilities: jax.Array) -> jax.Array:
    return -(probabilities * jnp.log(jnp.maximum(probabilities, 1e-30))).sum(-1)
