"""DINO's self-distillation: the teacher's centred, sharpened targets and the student's cross-entropy with them."""

import jax
import jax.numpy as jnp


def teacher_targets(logits: jax.Array, centre: jax.Array, temperature: jax.Array) -> jax.Array:
    return jax.nn.softmax((logits - centre) / temperature)


def balanced_targets(logits: jax.Array, temperature: jax.Array, iterations: int = 3) -> jax.Array:
    """Sinkhorn-Knopp in place of centring: targets [examples, prototypes] that use all prototypes about equally."""
    log_targets = logits / temperature
    for _ in range(iterations):
        log_targets = jax.nn.log_softmax(jax.nn.log_softmax(log_targets, axis=0), axis=1)
    return jnp.exp(log_targets)


def cross_entropy(targets: jax.Array, logits: jax.Array, temperature: float) -> jax.Array:
    return -(targets * jax.nn.log_softmax(logits / temperature)).sum(-1)


def entropy(probabilities: jax.Array) -> jax.Array:
    return -(probabilities * jnp.log(jnp.maximum(probabilities, 1e-30))).sum(-1)
