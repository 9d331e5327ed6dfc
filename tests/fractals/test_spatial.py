import jax
import numpy as np

from imaginefsl_jax.fractals import spatial


def opengl_view(points, yaw):
    """The textbook gluLookAt, gluPerspective and viewport chain, with the bottom row first as glReadPixels gives it."""
    forward, up = np.array([np.cos(yaw), 0, -np.sin(yaw)]), np.array([0.0, 1, 0])
    eye = (points + 4 * forward) @ np.stack([np.cross(forward, up), up, -forward]).T
    device = eye[:, :2] / np.tan(np.radians(22.5)) / -eye[:, 2:]
    column, row = np.floor((device[(np.abs(device) < 1).all(axis=1) & (-eye[:, 2] >= 1)] + 1) * 112).astype(int).T
    image = np.zeros((224, 224), np.uint8)
    image[row, column] = 255
    return image


def test_render_equals_an_opengl_camera_and_clips_what_it_cannot_see():
    rng = np.random.default_rng(0)
    clouds, yaws = rng.normal(0, 1.5, (6, 500, 3)), rng.uniform(0, 2 * np.pi, 6)
    views = jax.jit(jax.vmap(spatial.render))(clouds, yaws)
    assert views.dtype == np.uint8
    for view, cloud, yaw in zip(views, clouds, yaws, strict=True):
        expected = opengl_view(cloud, yaw)
        assert 100 < np.count_nonzero(expected) < 400
        assert np.count_nonzero(view != expected) <= 2  # One point may round across a pixel's edge.


def test_random_yaws_cover_twelve_angles_with_three_degrees_of_jitter():
    degrees = np.degrees(jax.jit(jax.vmap(spatial.random_yaw))(jax.random.split(jax.random.key(0), 600)))
    angles = np.round(degrees / 30)
    assert set(angles) == set(range(1, 13))
    assert 3 < np.abs(degrees - 30 * angles).max() < 3.15
