"""Dropout and drop-path from one key per example, so that results do not depend on devices or chunks."""

import jax
import jax.numpy as jnp

# One key for each example of the batch; None in evaluation.
Keys = jax.Array | None


def fold(keys: Keys, number: int) -> Keys:
    """Independent keys for one use, which `number` tells from the others."""
    return None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, number)


def path_scales(keys: Keys, rates: tuple[float, ...]) -> jax.Array | None:
    """Drop-path for a whole stack in one draw: a factor for each block, each of its two branches and each example."""
    if keys is None or not any(rates):
        return None
    keep = 1 - jnp.array(rates)[:, None, None]
    return (jax.vmap(lambda key: jax.random.uniform(key, (len(rates), 2)), out_axes=2)(keys) < keep) / keep


def dropout(x: jax.Array, keys: Keys, rate: float) -> jax.Array:
    if keys is None or rate == 0:
        return x
    # A counter-based hash (MurmurHash3's finaliser) fuses into the product that follows; Threefry costs as much as it.
    size = x[0].size
    seeds = jax.random.key_data(keys).astype(jnp.uint32)
    bits = (jnp.arange(size, dtype=jnp.uint32) + seeds[:, :1]) * jnp.uint32(0x9E3779B1) ^ seeds[:, 1:2]
    bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
    return jnp.where((bits >= jnp.uint32(rate * 2**32)).reshape(x.shape), x / (1 - rate), 0)
