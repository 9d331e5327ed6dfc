"""Runs a function of one image over a batch, in the way that suits the backend."""

from collections.abc import Callable
from typing import Any

import jax
from jax.typing import ArrayLike

from imaginefsl_jax.devices import sharding


def map_examples(function: Callable[..., jax.Array], *batches: Any) -> jax.Array:
    """Applies `function` along the leading axis of every argument.

    A loop takes only the branches that an image drew and keeps the image in cache, which suits one CPU device.
    Elsewhere `vmap` fills the accelerator and, unlike a loop, leaves a sharded batch where it is.
    """
    if sharding.one_cpu():
        return jax.lax.map(lambda example: function(*example), batches)
    return jax.vmap(function)(*batches)


def when(condition: ArrayLike, function: Callable[[jax.Array], jax.Array], image: jax.Array) -> jax.Array:
    """Returns `function(image)` if `condition` holds, else `image`."""
    return jax.lax.cond(condition, function, lambda unchanged: unchanged, image)
