"""What a saved model records of a backbone, so that it finds the same weights again and notices others."""

import dataclasses
import hashlib
from collections.abc import Mapping

import numpy as np


@dataclasses.dataclass(frozen=True)
class Reading:
    """What weights alone do not say about how an image tower computes."""

    heads: int
    activation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    epsilon: float = 1e-5


@dataclasses.dataclass(frozen=True)
class Identity:
    id: str
    revision: str | None
    fingerprint: str  # of the image tower's weights
    reading: Reading | None = None


def weights_fingerprint(values: Mapping[str, np.ndarray]) -> str:
    """The same for the same image tower in either layout, stored in 16 or 32 bits."""
    digest = hashlib.sha256()
    for name in sorted(values):
        sample = values[name][::37, ::41] if values[name].ndim == 2 else values[name]
        digest.update(sample.astype(np.float16).tobytes())
    return digest.hexdigest()[:16]
