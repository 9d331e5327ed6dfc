"""Ridge regression that treats classes alike whatever their counts, with exact held-out predictions."""

import dataclasses

import numpy as np
import scipy.linalg

RIDGE = 0.1  # beside features of unit length
_MOST_FOLDS = 20
_BLOCK = 2048


@dataclasses.dataclass(frozen=True)
class Shots:
    """Labels from 0 without gaps, and for each picture the number that it shares with its copies."""

    labels: np.ndarray
    groups: np.ndarray

    @property
    def one_hot(self) -> np.ndarray:
        return np.eye(self.labels.max() + 1, dtype=np.float32)[self.labels]

    def counts(self, without: np.ndarray | None = None) -> np.ndarray:
        """Each class's number of distinct pictures."""
        pairs = np.delete(self.groups.astype(np.int64) << 32 | self.labels, [] if without is None else without)
        return np.bincount(np.unique(pairs) & 0xFFFFFFFF, minlength=self.labels.max() + 1)

    def folds(self) -> list[np.ndarray]:
        """Each holds about one picture of every class, with its copies, and leaves every class a picture.

        Leaving out a lone picture would tilt the fit against its class.
        """
        totals = self.counts()
        taken = np.zeros((min(totals.max(), _MOST_FOLDS), len(totals)), int)
        fold_of = np.full(len(self.labels), -1)
        order = np.argsort(self.groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1):
            classes = np.unique(self.labels[rows])
            fold = taken[:, classes].max(1).argmin()
            if (taken[fold, classes] + 1 < totals[classes]).all():
                taken[fold, classes] += 1
                fold_of[rows] = fold
        return [rows for fold in range(len(taken)) if len(rows := np.flatnonzero(fold_of == fold))]


@dataclasses.dataclass(frozen=True)
class Regression:
    """`features.T @ coefficients` is its kernel, and `coefficients.sum(0)` its bias."""

    coefficients: np.ndarray
    held_out: np.ndarray  # each picture's prediction without its fold; 0 for one that is in none


def regress(features: np.ndarray, shots: Shots, targets: np.ndarray, folds: list[np.ndarray]) -> Regression:
    """The targets' first columns are the one-hot labels.

    A class's mean is the noisier the fewer pictures it has, and a plain regression therefore favours the large classes.
    Here each class's pictures share as much further noise as brings their mean to that of the smallest class.
    """
    classes, counts = shots.labels.max() + 1, shots.counts()
    inverse = _inverse_kernel(features)
    solved = inverse @ targets
    sums = targets[:, :classes].T @ solved
    noise = _noise(inverse, solved[:, :classes], sums[:, :classes], shots, folds) if np.ptp(counts) else 0.0

    def evened(values: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Woodbury's identity, from a regression without the shared noise to one with it."""
        if not noise:
            return values
        added = (noise * (1 / counts.min() - 1 / counts)).astype(np.float32)[:, None]
        system = np.eye(classes, dtype=np.float32) + added * sums[:, :classes]
        return values - np.linalg.solve(system.T, values[:, :classes].T).T @ (added * sums)

    held_out = np.zeros_like(targets)
    for fold in folds:
        errors = np.linalg.solve(inverse[np.ix_(fold, fold)], solved[fold])
        remaining = sums - solved[fold, :classes].T @ errors if noise else sums
        held_out[fold] = evened(targets[fold] - errors, remaining, shots.counts(without=fold))
    return Regression(evened(solved, sums, counts), held_out)


def gram(features: np.ndarray) -> np.ndarray:
    """The kernel matrix. Its constant is an intercept, without which centring would leak into held-out predictions."""
    kernel = features @ features.T
    kernel += 1
    return kernel


def invert_in_place(kernel: np.ndarray, ridge: float | np.ndarray) -> np.ndarray:
    """The inverse of the kernel plus a diagonal, in the kernel's own memory."""
    kernel[np.diag_indices_from(kernel)] += ridge
    factor = scipy.linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    inverse, _ = scipy.linalg.get_lapack_funcs("potri", [factor])(factor, lower=True, overwrite_c=True)
    for first in range(0, len(inverse), _BLOCK):  # LAPACK fills one triangle.
        rows = slice(first, first + _BLOCK)
        inverse[rows, rows] += np.tril(inverse[rows, rows], -1).T
        inverse[rows, rows.stop :] = inverse[rows.stop :, rows].T
    return inverse.T


def _inverse_kernel(features: np.ndarray) -> np.ndarray:
    if len(features) <= 2 * features.shape[1]:
        return invert_in_place(gram(features), RIDGE)
    # With many more pictures than values, the smaller system gives the same for less.
    features = np.pad(features, ((0, 0), (0, 1)), constant_values=1)
    system = (features.T @ features).astype(np.float64) + RIDGE * np.eye(features.shape[1])
    whitened = scipy.linalg.solve_triangular(np.linalg.cholesky(system).astype(np.float32), features.T, lower=True)
    inverse = whitened.T @ whitened
    inverse /= -RIDGE
    inverse[np.diag_indices_from(inverse)] += 1 / RIDGE
    return inverse


def _noise(inverse: np.ndarray, solved: np.ndarray, sums: np.ndarray, shots: Shots, folds: list[np.ndarray]) -> float:
    """How far a held-out picture lies from its class's mean, squared, in the directions that others do not explain."""
    variances, precision = [], np.linalg.inv(sums.astype(np.float64))
    for fold in folds:
        given_means = inverse[np.ix_(fold, fold)] - solved[fold] @ precision @ solved[fold].T
        remaining = shots.counts(without=fold)[shots.labels[fold]]
        variances.append(np.diag(np.linalg.inv(given_means)) / (1 + 1 / remaining))
    return max(0.0, float(np.concatenate(variances).mean())) if variances else 0.0
