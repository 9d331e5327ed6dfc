"""The tables of pretraining and few-shot methods."""

from imaginefsl_jax.errors import check_choice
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
from imaginefsl_jax.methods.instant.format_1_head import Format1Instant
from imaginefsl_jax.methods.instant.head import Instant
from imaginefsl_jax.methods.pretraining import Pretraining
from imaginefsl_jax.methods.text_adapter import HomDinoWithText, ImagineFslWithText
from imaginefsl_jax.methods.zero_shot import ZeroShot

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
# A saved model may also be of a kind that no config fits.
SAVED_KINDS = CLASSIFIERS | {classifier.kind: classifier for classifier in (ZeroShot, Format1Instant)}


def pretraining_type(method: str) -> type[Pretraining]:
    check_choice("method", method, PRETRAININGS)
    return PRETRAININGS[method]


def classifier_type(method: str) -> type[Classifier]:
    check_choice("method", method, CLASSIFIERS)
    return CLASSIFIERS[method]
