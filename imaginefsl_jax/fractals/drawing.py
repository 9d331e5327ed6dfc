"""Categories as arrays in memory: pictures, dot images and point clouds."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals import planar, spatial
from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.fractals.randomness import category_keys, walk_draws
from imaginefsl_jax.fractals.system_batches import map_systems

_POINTS = {2: planar.POINTS, 3: spatial.POINTS}


def pictures(categories: Categories, rendering: int = 0) -> np.ndarray:
    """Grey uint8 [categories, views, size, size]: one view of 362 pixels in 2D, twelve of 224 in 3D.

    Rendering 0 is what `ofdb_generate` writes. Any other has another walk, and other patches or jitter.
    """
    return _stack(stream_pictures(categories, rendering), len(categories))


def stream_pictures(categories: Categories, rendering: int = 0) -> Iterator[np.ndarray]:
    """The rows of `pictures`, one at a time in constant memory."""
    return _draw(_planar_views if categories.dimensions == 2 else _spatial_views, categories, rendering)


def planar_picture(categories: Categories, index: int, rendering: int) -> np.ndarray:
    """`pictures(categories, rendering)[index, 0]` of a 2D set, without paying for a whole batch."""
    draws = walk_draws(categories.seed, planar.POINTS, rendering)
    (key,) = category_keys(categories.seed, [categories.names[index]], rendering)
    return np.asarray(_planar_views(categories.systems[index].astype(np.float32), draws, key))[0]


def dot_images(categories: Categories) -> np.ndarray:
    """uint8 [categories, 362, 362] of a 2D set: 127 at the centre of each patch of `pictures`, 0 elsewhere."""
    if categories.dimensions != 2:
        raise UserError("Dot images belong to 2D categories, and these are 3D. Use their point clouds.")
    return _stack(_draw(_dots, categories), len(categories))


def point_clouds(categories: Categories) -> np.ndarray:
    """float32 [categories, 10000, 3] of a 3D set: the clouds that `pictures` shows, ready for `spatial.render`."""
    if categories.dimensions != 3:
        raise UserError("Point clouds belong to 3D categories, and these are 2D. Use their dot images.")
    return _stack(_draw(_cloud, categories), len(categories))


def _draw(function: Callable[..., jax.Array], categories: Categories, rendering: int = 0) -> Iterator[np.ndarray]:
    draws = walk_draws(categories.seed, _POINTS[categories.dimensions], rendering)
    keys = category_keys(categories.seed, categories.names, rendering)
    for name, result in zip(categories.names, map_systems(function, draws, categories.systems, keys), strict=True):
        if not result.any() or not np.isfinite(result.max()):
            raise UserError(
                f"Category {name} cannot be drawn: its points run off to infinity or never spread out. "
                "Correct its parameters or remove it."
            )
        yield result


def _stack(rows: Iterator[np.ndarray], count: int) -> np.ndarray:
    """Fills one array row by row; np.stack would hold the set twice."""
    first = next(rows)
    stacked = np.empty((count, *first.shape), first.dtype)
    stacked[0] = first
    for index, row in enumerate(rows, 1):
        stacked[index] = row
    return stacked


def _key(data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


@jax.jit
def _planar_views(system: jax.Array, draws: jax.Array, key_data: jax.Array) -> jax.Array:
    return planar.paste_patches(planar.visits(system, draws), _key(key_data))[None]


def _spatial_views(system: jax.Array, draws: jax.Array, key_data: jax.Array) -> jax.Array:
    return jax.vmap(spatial.render, (None, 0))(spatial.point_cloud(system, draws), spatial.view_yaws(_key(key_data)))


def _dots(system: jax.Array, draws: jax.Array, _: jax.Array) -> jax.Array:
    return planar.dots(planar.visits(system, draws))


def _cloud(system: jax.Array, draws: jax.Array, _: jax.Array) -> jax.Array:
    return spatial.point_cloud(system, draws)
