"""Make a Hessian ready to factor. Parameters are laid out as in `Family`: k to a column, then the intercepts."""

import math

import numpy as np

from fastlogit.kernels.compiler import Flags, Matrix, Routine, Values

_EPSILON = np.finfo(np.float64).eps


@Routine
def column_moments(
    hessian: Matrix, thresholds: bool, centred: bool, origins: Values, mean: Matrix, variance: Matrix, own: Values
) -> None:
    """Find each column's mean and variance, with the rows weighted by curvature, and each parameter's `own` curvature.

    `thresholds` says that the intercepts are an ordinal model's, and `centred` that they take up the means. A
    column that varies only in its last bits, beside its scaled origin, is constant, and is cleared.
    """
    p, k = mean.shape
    size = len(hessian)
    for c in range(k):
        first, end = (p, size) if thresholds else (p * k + c, p * k + c + 1)
        total = 0.0
        for a in range(first, end):
            for b in range(first, end):
                total += hessian[a, b]
        total = max(total, 1e-300)
        for j in range(p):
            i = j * k + c
            linear = 0.0
            for b in range(first, end):
                linear += hessian[i, b]
            mean[j, c] = middle = (-linear if thresholds else linear) / total
            variance[j, c] = max(hessian[i, i] / total - middle * middle, 0.0)
            rounding = 4 * _EPSILON * origins[j]
            if hessian[i, i] < total * rounding * rounding:
                for b in range(size):
                    hessian[i, b] = hessian[b, i] = 0.0
            own[i] = variance[j, c] * total if centred else hessian[i, i]
    for i in range(p * k, size):
        own[i] = hessian[i, i]


@Routine
def add_ridge(hessian: Matrix, ridge: Values, k: int, zero_sum: bool) -> None:
    """If steps sum to zero over the classes, the ridge is made blind to a common shift, as the loss is."""
    for i in range(len(ridge)):
        hessian[i, i] += ridge[i]
    for first in range(0, len(ridge) if zero_sum else 0, k):
        total = 1e-300
        for a in range(first, first + k):
            total += ridge[a]
        for a in range(first, first + k):
            for b in range(first, first + k):
                hessian[a, b] -= ridge[a] * (ridge[b] / total)


@Routine
def equalise(hessian: Matrix, scale: Values, factors: Values) -> None:
    """Give it ones on the diagonal. A parameter with no curvature or no `scale` gets a factor of zero."""
    size = len(scale)
    for i in range(size):
        factors[i] = 1 / math.sqrt(hessian[i, i]) if hessian[i, i] > 1e-300 and scale[i] > 0 else 0.0
    for i in range(size):
        own = factors[i]
        for j in range(size):
            hessian[i, j] = hessian[i, j] * factors[j] * own
        hessian[i, i] = 1.0


@Routine
def fix_gauge(matrix: Matrix, factors: Values, shiftable: Flags) -> None:
    """Give curvature to the shifts common to all classes, which have none and no gradient either."""
    k = len(factors) // len(shiftable)
    for j in range(len(shiftable)):
        squares = 0.0
        for a in range(j * k, j * k + k):
            squares += 1 / (factors[a] * factors[a]) if factors[a] > 0 else 0.0
        for a in range(j * k, j * k + k):
            for b in range(j * k, j * k + k):
                if shiftable[j] and factors[a] > 0 and factors[b] > 0:
                    matrix[a, b] += 1 / (factors[a] * factors[b]) / squares
