import collections
import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy.stats import ks_2samp
from timm.data import auto_augment
from torchvision.transforms import InterpolationMode, autoaugment

from imaginefsl_jax.augment import rand_augment as ra
from imaginefsl_jax.augment.rand_augment import Op

TIMM = {
    "AutoContrast": Op.AUTOCONTRAST,
    "Equalize": Op.EQUALIZE,
    "Invert": Op.INVERT,
    "Rotate": Op.ROTATE,
    "PosterizeIncreasing": Op.POSTERIZE,
    "SolarizeIncreasing": Op.SOLARIZE,
    "SolarizeAdd": Op.SOLARIZE_ADD,
    "ColorIncreasing": Op.SATURATION,
    "ContrastIncreasing": Op.CONTRAST,
    "BrightnessIncreasing": Op.BRIGHTNESS,
    "SharpnessIncreasing": Op.SHARPNESS,
    "ShearX": Op.SHEAR_X,
    "ShearY": Op.SHEAR_Y,
    "TranslateXRel": Op.TRANSLATE_X,
    "TranslateYRel": Op.TRANSLATE_Y,
}
TORCHVISION = {name.removesuffix("Increasing").removesuffix("Rel"): op for name, op in TIMM.items()}
TORCHVISION["Identity"] = Op.IDENTITY


@functools.partial(jax.jit, static_argnames=("bicubic", "fill"))
def apply_one(image, op, argument, bicubic=True, fill=128):
    return ra.rand_augment(image, ra.Operations(op[None], argument[None]), bicubic=bicubic, fill=fill)


@pytest.mark.parametrize("name", TIMM)
def test_each_operation_equals_timms(name, picture, monkeypatch, truncating_pillow):
    fill = (128,) * len(picture.array)
    for magnitude, sign in [(9.0, 1), (9.0, -1), (3.7, 1), (10.0, -1)]:
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value)
        expected = auto_augment.AugmentOp(name, 1, magnitude, {"img_mean": fill, "interpolation": Image.BICUBIC})
        argument = ra.timm_arguments(jnp.float32(magnitude), sign, picture.pil.width)[TIMM[name]]
        result = apply_one(picture.array, jnp.int32(TIMM[name].value), jnp.float32(argument))
        errors = picture.errors(result, expected(picture.pil))
        # Pillow truncates, so a result that is a whole number in exact arithmetic may fall on either side. For the
        # same reason a pixel read from exactly the image's edge may be filled by one side only.
        assert (errors > 1).mean() < 0.002 and errors.mean() < 0.1, (magnitude, sign)


@pytest.mark.parametrize("name", [name for name in TORCHVISION if name not in ("Invert", "SolarizeAdd")])
def test_each_few_shot_operation_equals_torchvisions(name, photo, truncating_pillow):
    magnitudes, signed = autoaugment.RandAugment()._augmentation_space(31, photo.pil.size)[name]
    magnitude = float(magnitudes[9]) if magnitudes.ndim else 0.0
    magnitude *= {"ShearX": 0.1 / 0.3, "ShearY": 0.1 / 0.3, "Rotate": 5 / 30}.get(name, 1)
    for sign in (1, -1) if signed else (1,):
        expected = autoaugment._apply_op(photo.pil, name, sign * magnitude, InterpolationMode.NEAREST, None)
        # torchvision's shift says where the picture goes, Pillow's where it is read from.
        argument = ra.few_shot_arguments(-sign if "Translate" in name else sign, photo.pil.width)[TORCHVISION[name]]
        result = apply_one(photo.array, jnp.int32(TORCHVISION[name].value), jnp.float32(argument), False, 0)
        errors = photo.errors(result, expected)
        assert (errors > 1).mean() < 0.002 and errors.mean() < 0.1


@pytest.mark.parametrize("op", [Op.AUTOCONTRAST, Op.EQUALIZE])
def test_flat_and_sparse_images_follow_pillow(op):
    reference = auto_augment.auto_contrast if op == Op.AUTOCONTRAST else auto_augment.equalize
    dots = (np.random.default_rng(0).random((48, 48)) < 0.05).astype(np.uint8)
    for image in (dots * 0 + 7, dots * 127, 127 - dots * 127):
        result = apply_one(image[None], jnp.int32(op.value), jnp.float32(0))
        np.testing.assert_allclose(result[0], np.asarray(reference(Image.fromarray(image)), int), atol=1)


def test_timm_draws_follow_timms_distribution():
    random.seed(0)
    np.random.seed(0)
    policy = auto_augment.rand_augment_transform("rand-m9-mstd0.5-inc1", {})
    theirs = collections.defaultdict(list)
    for op in policy.ops:
        op.aug_fn = lambda _, argument=0, *, name=op.name, **__: theirs[TIMM[name]].append(argument)
    for _ in range(9000):
        policy(None)
    keys = jax.random.split(jax.random.key(0), 9000)
    ops, arguments = map(np.asarray, jax.jit(jax.vmap(lambda key: ra.draw_timm(key, 1)))(keys))
    assert set(theirs) == set(TIMM.values())
    for op, expected in theirs.items():
        ours = arguments[ops == op]
        assert len(ours) == pytest.approx(len(expected), rel=0.2), op
        assert ks_2samp(ours, np.float32(expected)).statistic < 0.12, op


def test_few_shot_draws_are_uniform_over_torchvisions_fourteen():
    keys = jax.random.split(jax.random.key(0), 7000)
    ops, _ = jax.jit(jax.vmap(lambda key: ra.draw_few_shot(key, 224)))(keys)
    counts = collections.Counter(np.asarray(ops).ravel().tolist())
    assert set(counts) == set(Op) - {Op.INVERT, Op.SOLARIZE_ADD}
    assert all(880 < count < 1120 for count in counts.values())
