"""Heat maps of the patches that speak for a picture's class, in an `instant` model.

Its logits are linear in the moments of the patches, so a map needs one forward pass, which is cached, and no gradient.
The summary tokens have no place in the picture and are left out, as are the third moments, which only add noise.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from imaginefsl_jax import hosts
from imaginefsl_jax.evaluation.inference import collect_outputs, compiled
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.methods.classifier import Features
from imaginefsl_jax.methods.instant.head import Instant
from imaginefsl_jax.methods.instant.scaling import Level
from imaginefsl_jax.methods.predictor import Predictor
from imaginefsl_jax.workflows.reports.page import Card, as_seen, in_turns, jpeg

_ON_CPU, _ON_ACCELERATOR = 3, 8  # pictures
_SIDE = 224  # pixels
_BLUR = 0.7  # patches
_GLOW = np.array([255, 190, 0])


def evidence_cards(predictor: Predictor, images: ImageSet) -> list[Card]:
    """For a few pictures of different classes. Other kinds of model have none."""
    # The other hosts write no pages, and would be waited for in vain.
    if not isinstance(predictor.model, Instant) or hosts.several() or images.classes != predictor.classes:
        return []
    assert predictor.encoder is not None
    rows = in_turns(images.labels)
    rows = rows[np.asarray(predictor.model.pictured[...])[images.labels[rows]] > 0]
    images = images.select(rows[: _ON_CPU if jax.default_backend() == "cpu" else _ON_ACCELERATOR])
    return [
        {
            "jpeg": jpeg(_lit(as_seen(images, index, predictor.encoder.preprocessing), heat), _SIDE),
            "label": images.classes[images.labels[index]],
            "path": images.ids[index],
        }
        for index, heat in enumerate(heat_maps(predictor, images) if images else ())
    ]


def heat_maps(predictor: Predictor, images: ImageSet) -> np.ndarray:
    """For each picture, a square from 0 to 1: how much each place puts its label ahead of the average class."""
    model, encoder = predictor.model, predictor.encoder
    assert encoder is not None
    options = encoder.options("patches") | {"encode": compiled(_patches, model)}
    blocks = collect_outputs(lambda features: features, images, description="evidence", **options)
    heat = np.zeros((len(images), _SIDE, _SIDE), np.float32)
    for number, level in enumerate(level for level in model.levels if not level.is_embedding):
        for whole, patches, label in zip(heat, blocks[str(number)], images.labels, strict=True):
            shares = _shares(model, level, patches.astype(np.float32), label)
            grid = gaussian_filter(shares.reshape(math.isqrt(len(shares)), -1), _BLUR)
            whole += np.asarray(Image.fromarray(grid).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
    return np.maximum(heat, 0) / np.maximum(heat.max((1, 2), keepdims=True), 1e-12)


def _patches(model: Instant, pixels: jax.Array) -> Features:
    blocks = [tokens for _, inner in model.tokens_of(pixels) for tokens in inner]
    return {str(number): tokens[:, 1:].astype(jnp.float16) for number, tokens in enumerate(blocks)}


def _shares(model: Instant, level: Level, patches: np.ndarray, label: int) -> np.ndarray:
    """How the label's lead would grow if each patch of one block counted for more in its mean and deviation.

    This is in NumPy because compiling the gradient of `Instant.branches` takes seconds. The parts' lengths are held
    fixed: otherwise a picture that is typical of its class would seem to hold no evidence for it.
    """
    kernel = np.asarray(model.kernel[...])[level.columns]
    lead, centre, spread = (
        values.reshape(level.parts, -1)[1:3]
        for values in (
            kernel[:, label] - kernel.mean(1),
            np.asarray(model.centre[...])[level.columns],
            np.asarray(model.spread[...])[level.columns],
        )
    )
    mean, deviation = patches.mean(0), np.sqrt(patches.var(0) + 1e-5)
    lengths = np.linalg.norm((np.stack([mean, deviation]) - centre) / spread, axis=1, keepdims=True)
    of_mean, of_deviation = lead / spread / np.maximum(lengths, 1e-6)
    return (patches - mean) @ of_mean + ((patches - mean) ** 2 / deviation - deviation) @ of_deviation / 2


def _lit(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The picture in shadow, but for a glow where the heat is."""
    picture, heat = np.asarray(Image.fromarray(pixels).resize(heat.shape)), heat[..., None]
    return (picture * (0.45 + 0.15 * heat) + 0.4 * heat * _GLOW).astype(np.uint8)
