"""A Gaussian process whose old observations fade (Bogunovic et al., 2016), over numbers and categories."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

FITTED_ROWS = 400
"""The kernel is fitted to the latest rows, at a cost that grows with their cube. Predictions use all."""
_ITERATIONS = 25
_STARTS = 10

# Logarithms of the noise, s1 and l, and e1; then, for a mixed kernel, the logarithm of s2, e2 and m.
_BOUNDS = [(math.log(1e-4), 3), (-7, 5), (math.log(1e-5), 0), (0, 0.5), (-7, 5), (0, 0.5), (0, 1)]
# With few and noisy rows, the likeliest kernel is so narrow or so weak that it says nothing of new settings.
_SMOOTH_BOUNDS = [*_BOUNDS[:2], (math.log(0.1), 0), *_BOUNDS[3:]]
_LIKELY_LOG_S1 = math.log(0.3)
_PLAIN_START = (0, 0, 0, 0.1)
_MIXED_START = (0, 0, 0, 0, 0, 0, 0.5)


class Points(NamedTuple):
    times: np.ndarray
    """[N], in rounds."""
    numbers: np.ndarray
    """[N, D] in 0..1."""
    categories: np.ndarray
    """[N, C]. With no columns, the kernel is k1 alone."""

    def then(self, others: "Points") -> "Points":
        return Points(*map(np.concatenate, zip(self, others, strict=True)))

    def select(self, rows: slice | np.ndarray) -> "Points":
        return Points(*(column[rows] for column in self))


class Pairs:
    """All that the kernel needs of two sets of points, whatever its parameters."""

    def __init__(self, ones: Points, others: Points) -> None:
        self._lags = np.abs(ones.times[:, None] - others.times) / 2
        self._squares = cdist(ones.numbers, others.numbers, "sqeuclidean")
        self._is_mixed = ones.categories.shape[1] > 0
        self._shares = 1 - cdist(ones.categories, others.categories, "hamming") if self._is_mixed else 0.0

    def parts(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | float, np.ndarray | float]:
        """k1 = s1 exp(-|z - z'|^2 / l) (1 - e1)^(|t - t'| / 2), and b and c in the kernel b k1 + c.

        A mixed kernel is (1 - m) (k1 + k2) / 2 + m k1 k2, with k2 = s2 share (1 - e2)^(|t - t'| / 2).
        """
        k1 = np.exp(theta[1] - self._squares * math.exp(-theta[2]) + self._lags * math.log1p(-theta[3]))
        if not self._is_mixed:
            return k1, 1.0, 0.0
        k2 = self._k2(theta)
        half = (1 - theta[6]) / 2
        return k1, half + theta[6] * k2, half * k2

    def kernel(self, theta: np.ndarray) -> np.ndarray:
        k1, factor, rest = self.parts(theta)
        return factor * k1 + rest

    def surprise(self, theta: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log marginal likelihood, but for a constant, and its gradient."""
        k1, factor, rest = self.parts(theta)
        root = _root(factor * k1 + rest, theta)
        weights = linalg.cho_solve((root, True), targets, check_finite=False)
        inverse = np.tril(linalg.lapack.dpotri(root, lower=True)[0])
        slopes = (
            inverse + np.tril(inverse, -1).T - np.outer(weights, weights)
        ) / 2  # by the kernel's entries
        by_k1 = slopes * factor * k1
        gradient = [
            np.trace(slopes) * math.exp(theta[0]),
            by_k1.sum(),
            np.vdot(by_k1, self._squares) * math.exp(-theta[2]),
            np.vdot(by_k1, self._lags) / (theta[3] - 1),
        ]
        if self._is_mixed:
            k2 = self._k2(theta)
            by_k2 = slopes * ((1 - theta[6]) / 2 + theta[6] * k1) * k2
            by_mix = np.vdot(slopes, k1 * k2 - (k1 + k2) / 2)
            gradient += [by_k2.sum(), np.vdot(by_k2, self._lags) / (theta[5] - 1), by_mix]
        return targets @ weights / 2 + np.log(root.diagonal()).sum(), np.array(gradient)

    def _k2(self, theta: np.ndarray) -> np.ndarray:
        return self._shares * np.exp(theta[4] + self._lags * math.log1p(-theta[5]))


def _root(kernel: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """The Cholesky factor, with the noise."""
    kernel[np.diag_indices_from(kernel)] += math.exp(theta[0])
    return linalg.cholesky(kernel, lower=True, check_finite=False)


class GP:
    """If `is_smooth`, l has a floor and s1 has a log-normal prior."""

    def __init__(self, points: Points, targets: np.ndarray, is_smooth: bool = False) -> None:
        start = np.array(_MIXED_START if points.categories.shape[1] else _PLAIN_START, float)
        latest = points.select(slice(-FITTED_ROWS, None))
        pairs = Pairs(latest, latest)

        def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = pairs.surprise(theta, targets[-FITTED_ROWS:])
            distance = theta[1] - _LIKELY_LOG_S1 if is_smooth else 0.0
            gradient[1] += distance
            return value + distance**2 / 2, gradient

        self.theta = optimize.minimize(
            loss,
            start,
            method="L-BFGS-B",
            jac=True,
            bounds=(_SMOOTH_BOUNDS if is_smooth else _BOUNDS)[: len(start)],
            options={"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS},
        ).x
        self._points = points
        self._root = _root(Pairs(points, points).kernel(self.theta), self.theta)
        self._weights = linalg.cho_solve((self._root, True), targets, check_finite=False)

    def expect(self, pending: Points) -> None:
        """Those are about to be tried. That lowers the deviation near them, and leaves the mean."""
        across = linalg.solve_triangular(
            self._root, Pairs(self._points, pending).kernel(self.theta), lower=True, check_finite=False
        )
        corner = _root(Pairs(pending, pending).kernel(self.theta) - across.T @ across, self.theta)
        self._root = np.asfortranarray(np.block([[self._root, np.zeros_like(across)], [across.T, corner]]))
        self._points = self._points.then(pending)
        self._weights = np.pad(self._weights, (0, len(corner)))

    def bound(self, point: Points, beta: float) -> tuple[float, np.ndarray]:
        """mean + sqrt(beta) deviation at one point, and its gradient by the point's numbers."""
        k1, factor, rest = Pairs(point, self._points).parts(self.theta)
        kernel = (factor * k1 + rest)[0]
        solved = linalg.cho_solve((self._root, True), kernel, check_finite=False)
        deviation = math.sqrt(max(Pairs(point, point).kernel(self.theta).item() - kernel @ solved, 1e-12))
        slopes = (self._weights - math.sqrt(beta) * solved / deviation) * (factor * k1)[0]
        gradient = 2 * math.exp(-self.theta[2]) * slopes @ (self._points.numbers - point.numbers)
        return kernel @ self._weights + math.sqrt(beta) * deviation, gradient

    def best(self, point: Points, free: int, beta: float, rng: np.random.Generator) -> np.ndarray:
        """The first `free` numbers of `point` at which the bound is highest."""

        def descent(numbers: np.ndarray) -> tuple[float, np.ndarray]:
            moved = np.concatenate([numbers, point.numbers[0, free:]])
            value, gradient = self.bound(point._replace(numbers=moved[None]), beta)
            return -value, -gradient[:free]

        options = {"method": "L-BFGS-B", "jac": True, "bounds": [(0, 1)] * free}
        results = [
            optimize.minimize(descent, start, **options, options={"maxfun": _ITERATIONS})
            for start in rng.random((_STARTS, free))
        ]
        return min(results, key=lambda result: result.fun).x
