"""Decides, from CLIP's scores, which generated images of one class to set aside."""

import dataclasses

import numpy as np
from PIL import Image

from imaginefsl_jax.inputs import near_copies

OTHER_CLASS, DUPLICATE, BLACK = "other class", "near-duplicate", "black"
_LOGIT_SCALE = 100.0


@dataclasses.dataclass(frozen=True)
class Rules:
    odds: float  # how many times likelier than its own class another must be
    min_agreement: float  # percent; below it, a class is not filtered by class
    duplicate_similarity: float  # the least cosine between near-duplicates


@dataclasses.dataclass(frozen=True)
class Verdicts:
    agreement: float  # percent of the images, black ones apart, for which no class scores higher than their own
    probabilities: np.ndarray  # of their own class
    best: np.ndarray  # the likeliest class of each image
    reasons: list[str]  # "" keeps an image


def thumbnail(image: Image.Image) -> np.ndarray:
    small = image.convert("RGB").resize((near_copies.THUMBNAIL,) * 2, Image.Resampling.BILINEAR)
    return np.asarray(small, np.float32).reshape(-1, 3)


def is_black(thumbnails: np.ndarray) -> np.ndarray:
    """A safety checker puts a black picture in place of one that it blocks. So does an overflow in float16."""
    return thumbnails.max(axis=(-2, -1)) <= 1


def judge(features: np.ndarray, thumbnails: np.ndarray, classes: np.ndarray, label: int, rules: Rules) -> Verdicts:
    """Judges the unit image `features` of class `label` against the unit text features of all `classes`."""
    logits = _LOGIT_SCALE * features @ classes.T
    lead = logits.max(axis=1) - logits[:, label]
    # Names that CLIP reads alike, such as "Crane" and "crane", tie up to rounding.
    agrees = lead < 1e-3
    black = is_black(thumbnails)
    agreement = 100 * float(agrees[~black].sum() / max((~black).sum(), 1))
    # Where CLIP rejects most of a class, as with aircraft variants, its opinion of single images is no evidence.
    wrong = (lead > np.log(rules.odds)) & ~agrees & (agreement >= rules.min_agreement)
    reasons = np.select([black, wrong], [BLACK, OTHER_CLASS], "").tolist()

    kept = np.zeros(len(features), bool)
    variances = near_copies.variances(thumbnails)
    for index in np.flatnonzero(~wrong & ~black):
        alike = np.flatnonzero(kept[:index] & (features[:index] @ features[index] >= rules.duplicate_similarity))
        distances = np.square(thumbnails[alike] - thumbnails[index]).mean(axis=(1, 2))
        if np.any(distances < near_copies.PIXEL_DISTANCE * (variances[alike] + variances[index]) / 2):
            reasons[index] = DUPLICATE
        else:
            kept[index] = True

    probabilities = np.exp(-lead) / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    return Verdicts(agreement, probabilities, np.where(agrees, label, logits.argmax(axis=1)), reasons)
