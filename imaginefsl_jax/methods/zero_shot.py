"""A classifier from class names alone."""

import jax
import jax.numpy as jnp
from flax import nnx

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.evaluation.encoder import SUMMARY, summary_features
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.methods.classifier import Classifier, Features
from imaginefsl_jax.weights import Buffer


class ZeroShot(Classifier):
    """Cosines with each class's text. The tower's scale is the confidence."""

    kind = "zero_shot"
    features_name = SUMMARY

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs) -> None:
        super().__init__(clip, classes, rngs)
        self.text = Buffer(jnp.zeros((classes, clip.config.output)))

    def encode(self, pixels: jax.Array) -> Features:
        return summary_features(self.tower, pixels)

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        return [self.unseen_cosines(features, self.text[...])]
