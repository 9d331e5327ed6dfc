import itertools

import jax
import jax.numpy as jnp
import numpy as np
import torch
from PIL import Image
from torchvision.transforms import functional

from imaginefsl_jax.augment import colour


def test_grey_equals_pillows(photo):
    assert not photo.errors(jax.jit(colour.grey)(photo.array), photo.pil.convert("L").convert("RGB")).any()


def test_blend_is_within_a_level_of_the_installed_pillows(photo):
    base = photo.pil.rotate(90)
    for factor in (0.19, 1.81):
        result = colour.blend(np.asarray(base).transpose(2, 0, 1), photo.array, factor)
        assert photo.errors(result, Image.blend(base, photo.pil, factor)).max() <= 1


def hue_in_floats(image, turns):
    # Pillow rounds the hue to 8 bits on the way, so torchvision's tensor version is the exact reference.
    return (functional.adjust_hue(torch.tensor(np.array(image)) / 255, turns) * 255).round().byte()


def test_hue_equals_torchvisions():
    image = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    image[:, 0], image[1, 1] = image[0, 0], image[0, 1]
    for turns in (-0.5, -0.1, 0.0, 0.033, 0.1, 0.5):
        result = jax.jit(colour.shift_hue)(image, turns)
        np.testing.assert_allclose(np.asarray(result, int), hue_in_floats(image, turns), atol=1)


def test_jitter_makes_torchvisions_adjustments_in_any_order(photo, truncating_pillow):
    def hue(image, turns):
        return functional.to_pil_image(hue_in_floats(functional.pil_to_tensor(image).numpy(), turns))

    adjustments = [functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation, hue]
    amounts = np.array([1.313, 0.717, 1.171, -0.083])
    for order in itertools.permutations(range(4)):
        expected = photo.pil
        for quality in order:
            expected = adjustments[quality](expected, amounts[quality])
        result = jax.jit(colour.jitter)(photo.array, colour.Jitter(jnp.array(order), amounts[list(order)]))
        errors = photo.errors(result, expected)
        assert errors.max() <= 2 and errors.mean() < 0.02


def test_jitter_draws_cover_every_order_and_the_whole_ranges():
    keys = jax.random.split(jax.random.key(0), 2000)
    orders, amounts = map(
        np.asarray, jax.jit(jax.vmap(lambda key: colour.draw_jitter(key, (0.4, 0.4, 0.2, 0.1))))(keys)
    )
    assert set(map(tuple, orders)) == set(itertools.permutations(range(4)))
    for quality, bounds in enumerate([(0.6, 1.4), (0.6, 1.4), (0.8, 1.2), (-0.1, 0.1)]):
        drawn = amounts[orders == quality]
        np.testing.assert_allclose([drawn.min(), drawn.max()], bounds, atol=0.005)
