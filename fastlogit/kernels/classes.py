"""Per-row inference for models of several classes.

A row has q predictors: one for each class after the reference, or one for each threshold. It has q + 1
probabilities (`mean`), their (q + 1, q) `jacobian` in the predictors, and the predictors' (q, q) `covariance`.
"""

import math

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.inference import FULL_LEVERAGE
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, load, total, zeros


@Stage
def covariances(
    n: int, q: int, rank: int, whitened: Pointer, stride: int, step: int, constants: Pointer, out: Pointer
) -> None:
    """Predictor c's root is `whitened[c * step :][:rank] + constants[c]`, and `rank` is whole vectors."""
    zero = zeros(out, 1)
    for i in range(n):
        row = advance(whitened, i * stride)
        result = advance(out, i * q * q)
        for c in range(q):
            for d in range(c + 1):
                products = zero
                for part in range(rank // LANES):
                    j = part * LANES
                    first = load(zero, row, c * step + j, None) + load(zero, constants, c * rank + j, None)
                    second = load(zero, row, d * step + j, None) + load(zero, constants, d * rank + j, None)
                    products += first * second
                result[c * q + d] = result[d * q + c] = total(products)


@Stage
def jacobians(n: int, q: int, mean: Pointer, density: Pointer | None, density_stride: int, out: Pointer) -> None:
    """Of an ordinal model, given the density at each threshold; or else of a multinomial one."""
    for i in range(n):
        own = advance(mean, i * (q + 1))
        for c in range(q + 1):
            row = advance(out, (i * (q + 1) + c) * q)
            for d in range(q):
                if density is None:
                    row[d] = own[c] * (1.0 * (c == d + 1) - own[d + 1])
                else:
                    row[d] = (1.0 * (c == d) - 1.0 * (c == d + 1)) * density[i * density_stride + d]


@inline
def _quadratic(matrix: Pointer, vector: Pointer, q: int) -> float:
    result = 0.0
    for c in range(q):
        for d in range(q):
            result += vector[c] * matrix[c * q + d] * vector[d]
    return abs(result)  # rounding can take it just below zero


@Stage
def probability_errors(n: int, q: int, jacobian: Pointer, covariance: Pointer, out: Pointer) -> None:
    for i in range(n):
        for place in range(i * (q + 1), (i + 1) * (q + 1)):
            out[place] = math.sqrt(_quadratic(advance(covariance, i * q * q), advance(jacobian, place * q), q))


@Stage
def jeffreys_slopes(
    n: int, q: int, mean: Pointer, covariance: Pointer, weights: Pointer, out: Pointer, stride: int
) -> None:
    """The derivatives, in every class's predictor, of half the log-determinant of a multinomial information."""
    for i in range(n):
        own = advance(mean, i * (q + 1))
        matrix = advance(covariance, i * q * q)
        slopes = advance(out, i * stride)
        slopes[0] = average = 0.0
        for c in range(q):
            spread = matrix[c * q + c]
            for d in range(q):
                spread -= 2 * matrix[c * q + d] * own[d + 1]
            slopes[c + 1] = spread
            average += own[c + 1] * spread
        for c in range(q + 1):
            slopes[c] = 0.5 * weights[i] * own[c] * (slopes[c] - average)


@inline
def _solve(matrix: Pointer, vector: Pointer, q: int) -> None:
    """In place, by elimination with row exchanges. The matrix is near I, and NaN marks a singular one."""
    for c in range(q):
        best = c
        for d in range(c + 1, q):
            best = d if abs(matrix[d * q + c]) > abs(matrix[best * q + c]) else best
        for e in range(q):
            matrix[c * q + e], matrix[best * q + e] = matrix[best * q + e], matrix[c * q + e]
        vector[c], vector[best] = vector[best], vector[c]
        inverse = 1.0 / matrix[c * q + c] if abs(matrix[c * q + c]) >= 1 - FULL_LEVERAGE else math.nan
        for d in range(q):
            if d != c:
                times = matrix[d * q + c] * inverse
                vector[d] -= times * vector[c]
                for e in range(c + 1, q):
                    matrix[d * q + e] -= times * matrix[c * q + e]
        matrix[c * q + c] = inverse
    for c in range(q):
        vector[c] *= matrix[c * q + c]


@Stage
def influence(
    n: int, q: int, y: Pointer, weights: Pointer, frequencies: Pointer, mean: Pointer, jacobian: Pointer,
    covariance: Pointer, n_parameters: int, spare: Pointer, out: Pointer, out_stride: int,
) -> None:  # fmt: skip
    """As `inference.binomial_influence`, less the last. `spare` has room for q * (q + 1) values.

    A row has a block of the hat matrix, and its leverage is the trace. Cook's distance is that of one Newton step
    without the row.
    """
    rest = spare
    step = advance(spare, q * q)
    for i in range(n):
        weight = weights[i] / frequencies[i]
        own = advance(mean, i * (q + 1))
        matrix = advance(covariance, i * q * q)
        label = int(y[i])
        hat = 0.0
        for place in range(q * q):
            rest[place] = 0.0
        for c in range(q + 1):
            row = advance(jacobian, (i * (q + 1) + c) * q)
            share = weight / max(own[c], 1e-300)
            for e in range(q):
                moved = 0.0
                for d in range(q):
                    moved += row[d] * matrix[d * q + e]
                for d in range(q):
                    rest[d * q + e] -= share * row[d] * moved
                if c == label:
                    step[e] = share * row[e]
        for c in range(q):
            hat -= rest[c * q + c]
            rest[c * q + c] += 1.0
        _solve(rest, step, q)
        miss = max(1.0 - own[label], 0.0)
        out[i] = hat
        out[i + out_stride] = _quadratic(matrix, step, q) / n_parameters
        out[i + 2 * out_stride] = miss
        out[i + 3 * out_stride] = math.sqrt(weight * miss / own[label])
        out[i + 4 * out_stride] = math.sqrt(2 * weight * abs(math.log(own[label])))
