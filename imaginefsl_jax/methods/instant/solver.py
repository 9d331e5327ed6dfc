"""The closed form behind `instant`: an expert for each level and one for the names, weighed by the shots.

No constant belongs to a tower. All were chosen on training and validation pictures.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from imaginefsl_jax.evaluation.fusion import accuracy, trust
from imaginefsl_jax.methods.instant import scaling, unlabelled
from imaginefsl_jax.methods.instant.ridge import Shots, regress
from imaginefsl_jax.methods.instant.scaling import Level
from imaginefsl_jax.methods.instant.weighing import weigh

# The weights before any shot is held out. Names that fit the shots show pictures of the kind that the towers were made
# for, on which their embeddings are best; the worse the names fit, the more the blocks inside them count.
_BLOCKS, _EMBEDDINGS, _CORRECTION, _NAMES, _GENERATED = 16.0, 2.5, 5.5, 0.8, 4.0
_TRUST_WITHOUT_NAMES = 0.85


@dataclasses.dataclass(frozen=True)
class Encoded:
    features: np.ndarray  # overwritten by the solver, since there may be gigabytes of them
    names: np.ndarray  # zero-shot logits, all 0 if no class has a name
    labels: np.ndarray


@dataclasses.dataclass(frozen=True)
class Solution:
    """The logits are `scaled features @ kernel + bias + name_weight * names`."""

    centre: np.ndarray
    spread: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    name_weight: float
    names_alone: float  # their weight where nothing else speaks
    level_weights: np.ndarray
    held_out: np.ndarray  # the shots' logits; NaN for those that cannot be held out
    measurements: dict[str, Any]


def solve(
    shots: Encoded,
    groups: np.ndarray,
    levels: Sequence[Level],
    *,
    generated: Encoded | None = None,
    dump: Encoded | None = None,
    holds_out: bool = True,
) -> Solution:
    """Every class has a shot. `groups` has the same number for pictures that are copies of each other.

    Without `holds_out` the weights keep their prior, as they must when the shots are not like the real pictures.
    """
    features, labels, layout = shots.features, shots.labels, Shots(shots.labels, groups)
    centre, spread = scaling.centre_of(features, labels), scaling.spread_of(features, levels)
    scaling.scale_in_place(features, centre, spread, levels)
    folds = layout.folds() if holds_out else []
    measured = np.sort(np.concatenate([np.zeros(0, int), *folds]))

    trust_in_names = trust(shots.names, labels) if labels.any() else 0.0
    level_prior = _level_prior(levels, trust_in_names if shots.names.any() else _TRUST_WITHOUT_NAMES)
    shares = level_prior / level_prior.sum()
    # Names and generated pictures never saw the shots, so every shot can judge them, even a class's only one.
    outside, outside_prior = [shots.names], [_NAMES]
    (names_alone,) = weigh(shots.names[None], labels, np.array([_NAMES])) if holds_out else [_NAMES]
    if generated is not None:
        generated_kernel, generated_bias = _generated_expert(generated, spread, levels, shares, layout.one_hot.shape[1])
        outside, outside_prior = [shots.names, features @ generated_kernel + generated_bias], [_NAMES, _GENERATED]
    outside_scores = np.stack(outside)
    outside_weights = weigh(outside_scores, labels, np.array(outside_prior)) if holds_out else np.array(outside_prior)

    # Each level learns the labels, and also what the outside experts get wrong: one expert, the correction, sums those.
    one_hot = layout.one_hot
    mistakes = one_hot - softmax(np.tensordot(outside_weights, outside_scores, 1), axis=1).astype(np.float32)
    targets, classes = np.concatenate([one_hot, mistakes], axis=1), one_hot.shape[1]
    scores = np.zeros((len(levels) + 1 + len(outside), len(measured), classes), np.float32)
    scores[len(levels) + 1 :] = outside_scores[:, measured]
    coefficients = []
    for number, level in enumerate(levels):
        regression = regress(features[:, level.columns], layout, targets, folds)
        coefficients.append(regression.coefficients)
        scores[number] = regression.held_out[measured, :classes]
        scores[len(levels)] += shares[number] * regression.held_out[measured, classes:]

    weights = weigh(scores, labels[measured], np.array([*level_prior, _CORRECTION, *outside_weights]))
    if not len(measured):
        # As far as the names do not decide, the pictures' weights get the sum that held-out shots usually ask for.
        weights *= ((2 + 4 * np.log(classes)) / weights[: len(levels) + 1].sum()) ** (1 - trust_in_names)
    level_weights, correction, outside_weights = np.split(weights, [len(levels), len(levels) + 1])
    held_out = np.full(one_hot.shape, np.nan, np.float32)
    held_out[measured] = np.tensordot(weights.astype(np.float32), scores, 1)
    del scores

    kernel, bias = np.empty((features.shape[1], classes), np.float32), np.zeros(classes, np.float32)
    for level, own, corrects in zip(levels, level_weights, correction * shares, strict=True):
        of_labels, of_mistakes = np.split(coefficients.pop(0), 2, axis=1)
        combined = np.float32(own) * of_labels + np.float32(corrects) * of_mistakes
        kernel[level.columns], bias = features[:, level.columns].T @ combined, bias + combined.sum(0)
    level_weights, name_weight = level_weights + correction * shares, float(outside_weights[0])

    measurements: dict[str, Any] = {}
    if generated is not None:
        kernel += np.float32(outside_weights[1]) * generated_kernel
        bias += np.float32(outside_weights[1]) * generated_bias
        measurements["generated_image_weight"] = float(outside_weights[1] / level_weights.sum())
    solution = Solution(centre, spread, kernel, bias, name_weight, names_alone, level_weights, held_out, measurements)
    return solution if dump is None else _with_unlabelled(solution, shots, dump, levels)


def _level_prior(levels: Sequence[Level], trust_in_names: float) -> np.ndarray:
    embeddings = np.array([level.is_embedding for level in levels])
    blocks = _BLOCKS * (1.05 - trust_in_names) ** 2
    return np.where(embeddings, _EMBEDDINGS / embeddings.sum(), blocks / (~embeddings).sum())


def _generated_expert(
    generated: Encoded, spread: np.ndarray, levels: Sequence[Level], shares: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Its kernel and bias. Centring the generated pictures on themselves removes what they all have in common."""
    features = generated.features
    scaling.scale_in_place(features, scaling.centre_of(features, generated.labels), spread, levels)
    present, labels = np.unique(generated.labels, return_inverse=True)
    layout = Shots(labels, np.arange(len(labels)))
    folds = layout.folds()[:1]  # enough to measure the noise
    # A class without generated pictures scores as the average one does.
    kernel, bias = np.zeros((features.shape[1], classes), np.float32), np.full(classes, 1 / len(present), np.float32)
    bias[present] = 0
    for level, share in zip(levels, shares, strict=True):
        coefficients = (
            np.float32(share) * regress(features[:, level.columns], layout, layout.one_hot, folds).coefficients
        )
        kernel[level.columns, present] = features[:, level.columns].T @ coefficients
        bias[present] += coefficients.sum(0)
    return kernel, bias


def _with_unlabelled(solution: Solution, shots: Encoded, dump: Encoded, levels: Sequence[Level]) -> Solution:
    if not (readable := dump.features.any(1)).all():  # A picture that could not be read has a row of zeros.
        dump = Encoded(dump.features[readable], dump.names[readable], dump.labels[readable])
    scaling.scale_in_place(dump.features, solution.centre, solution.spread, levels)
    start = unlabelled.LinearLogits(solution.kernel, solution.bias, solution.name_weight)
    measured = ~np.isnan(solution.held_out[:, 0])
    held_out = accuracy(solution.held_out[measured], shots.labels[measured]) if measured.any() else None
    taught, measurements = unlabelled.self_train(
        start, shots.features, shots.labels, dump.features, dump.names, levels, solution.level_weights, held_out
    )
    return dataclasses.replace(solution, **vars(taught), measurements=solution.measurements | measurements)
