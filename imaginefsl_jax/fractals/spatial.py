"""3D-OFDB: the point cloud of a system, and its views. Every function takes one cloud and can be jitted."""

import math

import jax
import jax.numpy as jnp

from imaginefsl_jax.fractals.iteration import iterate

POINTS, MIN_VARIANCE = 10_000, 0.05
SIZE, VIEWS, WHITE = 224, 12, 255
_FIELD_OF_VIEW, _CAMERA_DISTANCE, _NEAR_PLANE = math.radians(45), 4.0, 1.0
_JITTER = math.radians(math.pi)  # The authors draw from [-pi, pi] and read it as degrees.


def point_cloud(system: jax.Array, draws: jax.Array) -> jax.Array:
    """[len(draws), 3]: the walk after the origin, scaled to [-1, 1] with one range for all axes, then centred.

    The cloud of a diverging system holds NaN.
    """
    points = iterate(system, jnp.pad(draws, (0, 1)))[:, 1:]
    points = (points - points.min()) / (points.max() - points.min()) * 2
    return (points - points.mean(axis=1, keepdims=True)).T


def least_variance(system: jax.Array, draws: jax.Array) -> jax.Array:
    """The variance of the cloud along its thinnest axis; 0 if the system diverges."""
    return jnp.nan_to_num(point_cloud(system, draws).var(axis=0)).min()


def render(points: jax.Array, yaw: jax.Array | float, size: int = SIZE) -> jax.Array:
    """uint8 [size, size]: points [n, 3] as white pixels, from a camera turned `yaw` radians about the y axis.

    At yaw 0 the camera looks along +x with +z to its right. Rows run along +y, as in the authors' files.
    """
    x, y, z = points.astype(jnp.float32).T
    depth = _CAMERA_DISTANCE + x * jnp.cos(yaw) - z * jnp.sin(yaw)
    scale = size / 2 / math.tan(_FIELD_OF_VIEW / 2) / depth
    column = (x * jnp.sin(yaw) + z * jnp.cos(yaw)) * scale + size / 2
    row = y * scale + size / 2
    visible = (depth >= _NEAR_PLANE) & (column >= 0) & (column < size) & (row >= 0) & (row < size)
    pixels = jnp.where(visible, row.astype(jnp.int32) * size + column.astype(jnp.int32), size * size)
    return jnp.zeros(size * size, jnp.uint8).at[pixels].set(WHITE, mode="drop").reshape(size, size)


def view_yaws(key: jax.Array) -> jax.Array:
    """The 12 yaws of a category in radians: 30, 60, ... 360 degrees, each jittered by up to about 3."""
    jitter = jax.random.uniform(key, (VIEWS,), minval=-_JITTER, maxval=_JITTER)
    return jnp.arange(1, VIEWS + 1) * (2 * math.pi / VIEWS) + jitter


def random_yaw(key: jax.Array) -> jax.Array:
    """One of the 12 yaws with fresh jitter, for one training sample."""
    jitter_key, view_key = jax.random.split(key)
    return jax.random.choice(view_key, view_yaws(jitter_key))
