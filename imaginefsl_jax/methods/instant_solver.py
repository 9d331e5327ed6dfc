"""The closed form behind `instant`: kernel ridge regression on moments, around a prior from the class names.

docs/instant.md derives it. Every constant was chosen on training and validation images.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from imaginefsl_jax.evaluation.fusion import accuracy, calibrate, trust
from imaginefsl_jax.methods.classifier import CLIP_SCALE
from imaginefsl_jax.weights import Arrays

_RIDGE = 0.05
# A generated image is a noisier observation than a real one. The real shots choose how much noisier, among these
# ridges for each generated image of a class: their errors are shared, so more of them must not count for more.
_GENERATED_RIDGES = (0.05, 0.2, 10.0)
# The likeliest slope of the prior is erratic with few classes and too high with one shot, so it is capped and shrunk.
_STEEPEST_PRIOR, _PRIOR_SHRINKAGE = 12.0, 0.7
# The likeliest slope also falls with the number of classes. Where CLIP is right about the shots, classes that it
# ranks below its favourite therefore lose a little more, up to this gap in cosine.
PENALTY_GAP, _PENALTY = 0.03, 15.0


@dataclasses.dataclass(frozen=True)
class Examples:
    moments: np.ndarray  # overwritten by the solver, since there may be a gigabyte of them
    cosines: np.ndarray  # with each class's text
    labels: np.ndarray


def solve(
    real: Examples | None, generated: Examples | None, named: np.ndarray, parts: Sequence[tuple[int, float]]
) -> tuple[Arrays, dict[str, Any]]:
    """The classifier's arrays, and findings about the fit.

    Args:
        real: The shots.
        generated: Generated images. At least one of the two sets is given.
        named: For each class, whether its text says anything about it.
        parts: The size of each part of the moments, and its weight in the kernel.
    """
    sets = [examples for examples in (real, generated) if examples is not None]
    main, count = sets[0], len(sets[0].labels)
    centre, spread = _scaling(main.moments, parts)
    # Each set is centred on itself, which removes what all generated images have in common.
    features = _stacked([_scaled(examples.moments, spread, parts) for examples in sets])
    prior = np.concatenate([_centred((e.cosines - e.cosines.mean(0)) * named) for e in sets])
    labels = np.concatenate([examples.labels for examples in sets])
    targets = _centred((labels[:, None] == np.arange(len(named))).astype(np.float32))
    kernel = _gram(features)

    findings: dict[str, Any] = {}
    ridges = np.full(len(labels), _RIDGE, np.float32)
    if len(sets) == 2:
        ridges[count:] = _generated_ridge(kernel, prior, targets, count)
        findings["generated_image_weight"] = _RIDGE / float(ridges[-1])
    fit = _Fit(kernel, ridges, prior, targets)
    coefficients = fit.solve(targets - fit.slope * prior)
    # With generated images alone, CLIP is right about them by construction, and their number is no evidence.
    shots = count / len(named) if real is not None else 1.0
    penalty = np.float32(_PENALTY * trust(CLIP_SCALE * main.cosines, main.labels) ** 2 / np.sqrt(shots) * named)

    confidence = 2 + 4 * np.log(len(named))  # about what held-out images ask for
    # A class's only picture cannot be left out.
    testable = np.flatnonzero(np.bincount(main.labels)[main.labels] > 1)
    if real is not None and len(testable) > count / 2:
        left_out = targets[testable] - fit.held_out_errors(coefficients, _folds(main.labels))[testable]
        left_out += penalty * gaps(main.cosines[testable], named)
        confidence, _ = calibrate(left_out, main.labels[testable], confidence)
        findings["leave_one_out_accuracy"] = accuracy(left_out, main.labels[testable])

    slopes = np.float32(fit.slope * named)
    arrays = {
        "centre": centre,
        "spread": spread,
        "moment_kernel": np.repeat([weight**0.5 for _, weight in parts], [size for size, _ in parts])[:, None]
        * (features.T @ coefficients),
        "slopes": slopes,
        "bias": coefficients.sum(0) - slopes * main.cosines.mean(0),
        "penalty": penalty,
        "confidence": confidence,
    }
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}, findings


def gaps(cosines: Any, named: Any) -> Any:
    """How far each cosine is below the highest of a named class, down to `-PENALTY_GAP`. For NumPy or JAX arrays."""
    return (cosines - (cosines - 2 * ~named).max(-1, keepdims=True)).clip(-PENALTY_GAP, 0)


class _Fit:
    """One factorisation of the kernel, and the prior's slope by generalised least squares."""

    def __init__(self, kernel: np.ndarray, ridges: np.ndarray, prior: np.ndarray, targets: np.ndarray) -> None:
        matrix = kernel + 1  # The constant is an intercept. Without it, centring would leak into leave-one-out.
        matrix[np.diag_indices_from(matrix)] += ridges
        self.factor = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        weighted = self.solve(prior)
        likeliest = np.sum(weighted * targets) / max(np.sum(weighted * prior), 1e-9)
        self.slope = _PRIOR_SHRINKAGE * float(np.clip(likeliest, 0, _STEEPEST_PRIOR))

    def solve(self, values: np.ndarray) -> np.ndarray:
        return scipy.linalg.cho_solve((self.factor, True), values, check_finite=False)

    def held_out_errors(self, coefficients: np.ndarray, folds: list[np.ndarray]) -> np.ndarray:
        """Each image's error under the fit that leaves out its fold, without fitting again."""
        inverse, _ = scipy.linalg.get_lapack_funcs("trtri", [self.factor])(self.factor, lower=True)
        errors = np.zeros_like(coefficients)
        for fold in folds:
            columns = inverse[:, fold]
            errors[fold] = np.linalg.solve(columns.T @ columns, coefficients[fold])
        return errors


def _folds(labels: np.ndarray) -> list[np.ndarray]:
    """One image of every class in each. Leaving out a lone image would tilt the fit against its class."""
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return [order[ranks == rank] for rank in range(ranks.max() + 1)]


def _generated_ridge(kernel: np.ndarray, prior: np.ndarray, targets: np.ndarray, count: int) -> float:
    """The ridge under which the generated images make the labels of the first `count`, the real ones, likeliest."""

    def cost(ridge: float) -> float:
        # With the real images last, the factor's last rows describe them given the generated ones.
        ridges = np.where(np.arange(len(kernel)) < count, _RIDGE, ridge).astype(np.float32)
        fit = _Fit(kernel[::-1, ::-1], ridges[::-1], prior[::-1], targets[::-1])
        residuals = (targets - fit.slope * prior)[::-1]
        whitened = scipy.linalg.solve_triangular(fit.factor, residuals, lower=True, check_finite=False)[-count:]
        return np.log(np.mean(whitened**2)) + 2 * np.log(np.diag(fit.factor)[-count:]).mean()

    per_class = max(1.0, (len(kernel) - count) / targets.shape[1])
    return min((ridge * per_class for ridge in _GENERATED_RIDGES), key=cost)


def _gram(features: np.ndarray) -> np.ndarray:
    """Most of the arithmetic, so it runs on the accelerator."""
    on_device = jnp.asarray(features)
    return np.asarray(jnp.inner(on_device, on_device, precision="highest"))


def _scaling(moments: np.ndarray, parts: Sequence[tuple[int, float]]) -> tuple[np.ndarray, np.ndarray]:
    """Each value's mean, and its deviation shrunk towards that of its part, the more so with few images."""
    variances = [columns.var(0) for columns in _split(moments, parts)]
    shrunk = [variance + (0.05 + 5 / len(moments)) * variance.mean() for variance in variances]
    return moments.mean(0), np.sqrt(np.concatenate(shrunk) + 1e-12)


def _scaled(moments: np.ndarray, spread: np.ndarray, parts: Sequence[tuple[int, float]]) -> np.ndarray:
    moments -= moments.mean(0)
    moments /= spread
    for columns, (_, weight) in zip(_split(moments, parts), parts, strict=True):
        columns *= weight**0.5 / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-12)
    return moments


def _split(moments: np.ndarray, parts: Sequence[tuple[int, float]]) -> list[np.ndarray]:
    return np.split(moments, np.cumsum([size for size, _ in parts])[:-1], axis=1)


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _centred(scores: np.ndarray) -> np.ndarray:
    return scores - scores.mean(1, keepdims=True)
