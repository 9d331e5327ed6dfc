"""Tells pictures that are none of the classes, by how much less familiar they are than held-out shots."""

from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy.special import ndtri

from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.weights import Buffer

_BLOCK = 1024
_SAME = 0.9995  # The cosine of a picture with itself is above this in any precision.


class Familiarity(nnx.Module):
    """A weighted sum of four signs: the cosine with the nearest shot and with the nearest shot of the likeliest class,
    the highest logit, and its lead over the second. `reference` holds that sum for the held-out shots, in rising order.
    """

    def __init__(self, shots: np.ndarray, labels: np.ndarray, signs: np.ndarray, reference: np.ndarray) -> None:
        self.shots, self.labels, self.signs, self.reference = (
            Buffer(np.asarray(array, np.float32)) for array in (shots, labels, signs, reference)
        )

    @classmethod
    def of(
        cls, embeddings: np.ndarray, labels: np.ndarray, groups: np.ndarray, held_out: HeldOut | None
    ) -> Self | None:
        """None if all the shots are copies of one picture."""
        if not np.ptp(groups):
            return None
        uses_logits = held_out is not None and held_out.describes_model and held_out.measured.sum() > 2
        if held_out is not None and uses_logits:
            rows, logits = np.flatnonzero(held_out.measured), held_out.logits
        else:
            # A class's only picture has no fellow, and its nearest shot sets a lower bar than a new picture will meet.
            fellows = np.bincount(np.unique(np.stack([groups, labels]), axis=1)[1])[labels] > 1
            rows, logits = np.flatnonzero(fellows | ~fellows.any()), np.zeros((len(labels), 2))

        def signs_of(block: np.ndarray) -> np.ndarray:
            cosines = np.where(groups[block, None] != groups, embeddings[block] @ embeddings.T, -1)
            return _signs(np, cosines, labels, logits[block])

        signs = np.concatenate([signs_of(rows[first : first + _BLOCK]) for first in range(0, len(rows), _BLOCK)])
        importance = np.array([1, *[uses_logits] * 3]) / np.maximum(signs.std(0), 1e-4)
        return cls(embeddings, labels, importance, np.sort(signs @ importance))

    def __call__(self, embeddings: jax.Array, logits: jax.Array) -> jax.Array:
        """Infinite where the likeliest class has no shot, since nothing says what its pictures look like."""
        cosines = jnp.matmul(embeddings, self.shots[...].T, precision="highest")
        score = (_signs(jnp, cosines, self.labels[...], logits) * self.signs[...]).sum(-1)
        return jnp.where((logits.argmax(-1)[:, None] == self.labels[...]).any(-1), score, jnp.inf)

    def has_seen(self, embeddings: np.ndarray) -> np.ndarray:
        """Whether each picture is one of the shots."""
        shots = np.asarray(self.shots[...])
        blocks = np.split(embeddings, range(_BLOCK, len(embeddings), _BLOCK))
        return np.concatenate([(block @ shots.T).max(1) > _SAME for block in blocks])

    def threshold(self, share: float) -> float:
        """The familiarity below which about `share` of the classes' own pictures lie."""
        if not share:
            return -np.inf
        reference = np.asarray(self.reference[...])
        # A new picture is equally likely to fall in each of the gaps. Below the lowest, the tail is taken as normal.
        shares = np.arange(1, len(reference) + 1) / (len(reference) + 1)
        beyond = reference.std() * min(0.0, ndtri(share) - ndtri(shares[0]))
        return float(np.interp(share, shares, reference) + beyond)


def _signs(xp: ModuleType, cosines: Any, labels: Any, logits: Any) -> Any:
    """[pictures, 4], in NumPy or in JAX."""
    second, first = xp.sort(logits, axis=-1)[:, -2:].T
    of_class = xp.where(logits.argmax(-1)[:, None] == labels, cosines, -1).max(-1)
    return xp.stack([cosines.max(-1), xp.maximum(of_class, 0), first, first - second], axis=-1)
