"""EL2N scores (Paul et al., 2021), and pruning by them."""

import jax
import jax.numpy as jnp
import numpy as np


def el2n(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The distance from each predicted distribution to its one-hot label: 0 is easiest, sqrt(2) hardest."""
    return jnp.linalg.norm(jax.nn.softmax(logits) - jax.nn.one_hot(labels, logits.shape[-1]), axis=-1)


def easiest_and_hardest(scores: np.ndarray, count: int, easy_share: float) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the lowest and of the highest scores, `count` in all, of which `easy_share` are the lowest."""
    order, easy = np.argsort(scores, kind="stable"), round(count * easy_share)
    return order[:easy], order[len(order) - (count - easy) :]
