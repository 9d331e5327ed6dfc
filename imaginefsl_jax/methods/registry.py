"""The tables of pretraining and few-shot methods, and saved models made runnable again."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.devices.precision import choose_precision
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.evaluation.inference import compiled, stream_outputs
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.baselines.clip_adapter import ClipAdapter
from imaginefsl_jax.methods.baselines.coop import Coop
from imaginefsl_jax.methods.baselines.disef import Disef
from imaginefsl_jax.methods.baselines.gda import Gda
from imaginefsl_jax.methods.baselines.linear_probe import LinearProbe
from imaginefsl_jax.methods.baselines.mae import Mae
from imaginefsl_jax.methods.baselines.proker import Proker
from imaginefsl_jax.methods.baselines.supervised_adapter import SupervisedAdapter
from imaginefsl_jax.methods.baselines.synclr import SynClr
from imaginefsl_jax.methods.baselines.tip_adapter import TipAdapter
from imaginefsl_jax.methods.classifier import Classifier
from imaginefsl_jax.methods.homdino import HomDino
from imaginefsl_jax.methods.imaginefsl import ImagineFsl, ImagineFslLora
from imaginefsl_jax.methods.instant import Instant
from imaginefsl_jax.methods.pretraining import Pretraining
from imaginefsl_jax.methods.text_adapter import HomDinoWithText, ImagineFslWithText
from imaginefsl_jax.models import networks
from imaginefsl_jax.backbones.backbone import Backbone, load_clip

_PRETRAININGS: tuple[type[Pretraining], ...] = (HomDino, HomDinoWithText, Mae, SynClr, SupervisedAdapter)
_CLASSIFIERS: tuple[type[Classifier], ...] = (
    Instant,
    ImagineFsl,
    ImagineFslLora,
    ImagineFslWithText,
    LinearProbe,
    TipAdapter,
    Gda,
    Proker,
    Coop,
    ClipAdapter,
    Disef,
)
PRETRAININGS = {method.kind: method for method in _PRETRAININGS}
CLASSIFIERS = {classifier.kind: classifier for classifier in _CLASSIFIERS}


def pretraining_type(method: str) -> type[Pretraining]:
    check_choice("method", method, PRETRAININGS)
    return PRETRAININGS[method]


def classifier_type(method: str) -> type[Classifier]:
    check_choice("method", method, CLASSIFIERS)
    return CLASSIFIERS[method]


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A model that maps pixels to logits, with the classes and the preprocessing that it expects."""

    model: Any
    classes: tuple[str, ...]
    names: tuple[str, ...]
    loading: dict[str, Any]
    clip: Backbone | None = None

    def probabilities(
        self, images: ImageSet, on_error: Callable[[int, str], None] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each batch, the images' indices and their probabilities for each class."""
        return stream_outputs(compiled(_probabilities, self.model), images, on_error=on_error, **self.loading)


def _probabilities(model: Any, pixels: jax.Array) -> jax.Array:
    return jax.nn.softmax(model(pixels).astype("float32"))


def clip_of(stored: StoredModel, source: str = "", precision: str = "auto") -> Backbone:
    """The CLIP that a model was made with, from where it was then or else from `source`."""
    identity = stored.spec["clip"]
    clip = load_clip(source, precision) if source else load_clip(identity["id"], precision, identity["revision"])
    clip.check_is(identity, "The model")
    return clip


def restore(stored: StoredModel, clip_source: str = "", precision: str = "auto") -> Predictor:
    if "classes" not in stored.spec:
        raise UserError("This is a pretrained adapter, not a classifier. Give it to finetune as `pretrained` first.")
    classes = tuple(stored.spec["classes"])
    names = tuple(stored.spec.get("names", classes))
    if stored.kind == networks.KIND:
        network = with_precision(networks.restore(stored), choose_precision(precision))
        return Predictor(network, classes, names, networks.loading(network.architecture))
    clip = clip_of(stored, clip_source, precision)
    model = classifier_type(stored.kind)(clip, len(classes), nnx.Rngs(0), **stored.spec["settings"])
    model = weights.fill(model, stored.arrays, weights.LEARNED)
    return Predictor(with_precision(model, clip.precision), classes, names, clip.loading, clip)
