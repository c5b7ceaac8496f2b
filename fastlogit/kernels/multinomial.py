"""Softmax row losses. A row holds `k` predictors, padded to `k_stride`; the padding of every result is zero."""

import math

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.elementary import exp_nonpositive, log1p_nonnegative
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, load, maximum, store, total, zeros

_LONG_ROW = 6 * LANES  # the CPU overlaps the searches of shorter rows by itself


@inline
def _best(row: Pointer, k: int) -> int:
    """The place of the first largest value."""
    best = 0
    top = row[0]
    for c in range(1, k):
        best = c if row[c] > top else best
        top = row[c] if row[c] > top else top
    return best


@inline
def _any_best(row: Pointer, k: int, k_stride: int, padding: Pointer, spare: Pointer) -> int:
    """The place of a largest value. Whole vectors find its lane, so that only that lane is searched."""
    if k < _LONG_ROW:
        return _best(row, k)
    zero = zeros(row, 1)
    highest = load(zero, row, 0, None)
    for j in range(LANES, k_stride, LANES):
        highest = maximum(highest, load(zero, row, j, None) + load(zero, padding, j, None))
    store(spare, 0, highest)
    lane = _best(spare, LANES)
    best = lane
    for c in range(lane + LANES, k, LANES):
        best = c if row[c] == spare[lane] else best
    return best


@Stage
def softmax(
    n: int,
    k: int,
    k_stride: int,
    eta: Pointer,
    padding: Pointer,
    mean: Pointer,
    others: Pointer,
    best: Pointer,
) -> None:
    """Shift each row of `eta` so that its largest is zero, and fill `mean` with the probabilities.

    `others` gets the sum of exp(eta) without the largest term, which would swamp it. `padding` is a row of
    zeros, with minus infinity past k.
    """
    zero = zeros(eta, 1)
    for i in range(n):
        row = advance(eta, i * k_stride)
        best[i] = _any_best(row, k, k_stride, padding, advance(mean, i * k_stride))
        top = row[best[i]]
        for step in range(k_stride // LANES):
            shifted = load(zero, row, step * LANES, None) - top
            store(row, step * LANES, shifted)
            store(mean, i * k_stride + step * LANES, shifted + load(zero, padding, step * LANES, None))
    for i in range(n * k_stride):
        mean[i] = exp_nonpositive(mean[i])
    for i in range(n):
        mean[i * k_stride + best[i]] = 0.0
    for i in range(n):
        row = advance(mean, i * k_stride)
        rest = zero
        for step in range(k_stride // LANES):
            rest += load(zero, row, step * LANES, None)
        others[i] = total(rest)
        share = 1.0 / (1.0 + others[i])
        for step in range(k_stride // LANES):
            store(row, step * LANES, load(zero, row, step * LANES, None) * share)
        row[best[i]] = share


@Stage
def terms(
    n: int,
    k_stride: int,
    eta: Pointer,
    mean: Pointer,
    others: Pointer,
    best: Pointer,
    y: Pointer,
    weights: Pointer,
    loss: Pointer,
    slope: Pointer,
) -> None:
    zero = zeros(eta, 1)
    for i in range(n):
        loss[i] = log1p_nonnegative(others[i])
    for i in range(n):
        first = i * k_stride
        label = int(y[i])
        for step in range(k_stride // LANES):
            store(slope, first + step * LANES, load(zero, mean, first + step * LANES, None) * weights[i])
        own = mean[first + label]
        slope[first + label] = -weights[i] * (others[i] * own if label == best[i] else 1.0 - own)
        loss[i] = weights[i] * (loss[i] - eta[first + label])


@Stage
def curve(n: int, k_stride: int, mean: Pointer, best: Pointer, weights: Pointer, change: Pointer, out: Pointer) -> None:
    """out = weight * (diag(mean) - mean mean') change. Changes are taken from the likeliest class's, for accuracy."""
    zero = zeros(mean, 1)
    for i in range(n):
        first = i * k_stride
        average = zero
        pivot = change[first + best[i]]
        for step in range(k_stride // LANES):
            j = first + step * LANES
            average += (load(zero, change, j, None) - pivot) * load(zero, mean, j, None)
        shift = total(average)
        for step in range(k_stride // LANES):
            j = first + step * LANES
            store(out, j, (load(zero, change, j, None) - pivot - shift) * load(zero, mean, j, None) * weights[i])


@Stage
def diagonal(
    n: int, k_stride: int, mean: Pointer, others: Pointer, best: Pointer, weights: Pointer, out: Pointer
) -> None:
    for i in range(n):
        row = advance(mean, i * k_stride)
        result = advance(out, i * k_stride)
        for c in range(k_stride):
            result[c] = weights[i] * row[c] * (1.0 - row[c])
        result[best[i]] = weights[i] * row[best[i]] ** 2 * others[i]


@Stage
def factor(n: int, k_stride: int, mean: Pointer, weights: Pointer, out: Pointer) -> None:
    """out = sqrt(weight) * mean, whose outer product is minus the curvature, off its diagonal."""
    for i in range(n):
        root = math.sqrt(weights[i])
        for c in range(k_stride):
            out[i * k_stride + c] = root * mean[i * k_stride + c]


@Stage
def moves(
    n: int, k: int, k_stride: int, change: Pointer, y: Pointer, weights: Pointer, mean: Pointer, out: Pointer
) -> None:
    """As `binomial.moves`, for each class's log-odds against the row's own class."""
    largest = out[0]
    harmful = out[1]
    for i in range(n):
        if weights[i] > 0:
            own = change[i * k_stride + int(y[i])]
            for c in range(k):
                move = change[i * k_stride + c] - own
                largest = max(largest, abs(move) if mean[i * k_stride + c] > 0 else 0.0)
                harmful = max(harmful, move)
    out[0] = largest
    out[1] = harmful


@Stage
def log_probabilities(n: int, k: int, k_stride: int, eta: Pointer, others: Pointer, out: Pointer) -> None:
    for i in range(n):
        log_total = log1p_nonnegative(others[i])
        for c in range(k):
            out[i * k + c] = eta[i * k_stride + c] - log_total


@Stage
def decide(n: int, k: int, k_stride: int, eta: Pointer, labels: Pointer, out: Pointer) -> None:
    for i in range(n):
        out[i] = labels[_best(advance(eta, i * k_stride), k)]
