"""The block masks of masked image modelling."""

import math

import jax
import jax.numpy as jnp

from imaginefsl_jax.augment.boxes import candidate_boxes, empty_box

SMALLEST_BLOCK = 4
ASPECT = 0.3
# Each block covers about half of what is still wanted, so masks on grids up to 16 x 16 are complete well before this.
MOST_BLOCKS = 24


def _block_mask(key: jax.Array, wanted: jax.Array, grid: int) -> jax.Array:
    """Adds rectangles until none of a round's candidates both adds patches and stays within `wanted`."""

    def add_block(state: tuple[jax.Array, jax.Array], key: jax.Array) -> tuple[tuple[jax.Array, jax.Array], None]:
        mask, growing = state
        room = wanted - mask.sum()
        boxes = candidate_boxes(key, grid, grid, (SMALLEST_BLOCK, room), ASPECT)
        added = (boxes.mask(grid, grid) & ~mask).sum(axis=(1, 2))
        acceptable = growing & (boxes.height < grid) & (boxes.width < grid) & (added > 0) & (added <= room)
        return (mask | boxes.first(acceptable, empty_box()).mask(grid, grid), acceptable.any()), None

    keys = jax.random.split(key, MOST_BLOCKS + 1)
    (mask, _), _ = jax.lax.scan(add_block, (jnp.zeros((grid, grid), bool), jnp.array(True)), keys[1:])
    # On a small grid no rectangle may fit the budget; the loss still needs a patch to average over.
    single = jnp.arange(grid * grid) == (jax.random.uniform(keys[0]) * grid * grid).astype(jnp.int32)
    return jnp.where(mask.any(), mask.ravel(), single)


def block_masks(key: jax.Array, count: int, grid: int, ratios: tuple[float, float] = (0.1, 0.5)) -> jax.Array:
    """Draws `count` unions of rectangles: bool [count, grid * grid].

    The masked shares are stratified over `ratios` and shuffled. Every mask has at least one patch and at most
    floor(ratios[1] * grid * grid).
    """
    low, high = ratios
    most = math.floor(high * grid * grid)
    if not 0 <= low <= high <= 1 or most < 1:
        raise ValueError(f"Mask ratios must rise within [0, 1] and allow one of {grid * grid} patches; got {ratios}.")
    keys = jax.random.split(key, count + 1)
    ranks, offsets = jax.random.uniform(keys[0], (2, count))
    shares = low + (high - low) * (jnp.argsort(ranks) + offsets) / count
    wanted = jnp.clip((shares * grid * grid).astype(jnp.int32), 1, most)
    return jax.vmap(lambda key, wanted: _block_mask(key, wanted, grid))(keys[1:], wanted)
