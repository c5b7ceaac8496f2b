"""Stochastic dual coordinate ascent on compressed rows. `objective/dual_ascent.py` derives it.

The stages take the rows in `order`, and change the coefficients after each, so one thread must run them. `settings`
holds the inverse of the ridge, and the square of the intercept's column. A visit leaves two `findings` for its row:
the residual, squared and times the stiffness, and a lower bound on the loss.
"""

import math

import numpy as np

from fastlogit.kernels.compiler import Indices, Matrix, Pointer, Routine, Stage, Values, inline
from fastlogit.kernels.elementary import exp_nonpositive, sigmoid_pair
from fastlogit.kernels.pointers import CACHE_LINE, advance, prefetch
from fastlogit.kernels.simd import add_to, length, load, maximum, store, total, zeros

BATCH = 4
AHEAD = 24  # rows. `order` must be readable this far past its end
_RELAXATION = 0.6  # of a row's stiffness. Steps are over-relaxed, which is stable while this is above a half
_WIDEST_ODDS = 30.0  # in logarithms, for or against a row's own class
_MEMORY = 0.8  # a row's residual is small just after a visit, so its priority fades only by this factor a sweep
_EVEN_SHARE = 0.4  # of the visits


@Routine
def prioritize(findings: Matrix, priorities: Values, phase: float, visits: Indices) -> tuple[float, float]:
    """Share out the next sweep's `visits` by systematic sampling. Return the totals of the two findings."""
    n = len(priorities)
    residual = loss = all_priority = 0.0
    for i in range(n):
        residual += findings[i, 0]
        loss += findings[i, 1]
    inverse = 1 / (residual + 1e-300)
    for i in range(n):
        priorities[i] = max(math.sqrt(findings[i, 0] * inverse), _MEMORY * priorities[i])
        all_priority += priorities[i]
    if not all_priority > 0:
        return residual, loss
    # Each row marks where its visits begin, and the running maximum fills them in. Neither loop has a branch.
    for i in range(n):
        visits[i] = 0
    for i in range(n):
        visits[min(int(phase), n - 1)] = i
        phase += _EVEN_SHARE + priorities[i] * ((1 - _EVEN_SHARE) * n / all_priority)
    row = 0
    for i in range(n):
        visits[i] = row = max(row, visits[i])
    return residual, loss


@Routine
def shuffle(visits: Indices, permutation: Indices, stride: int, order: Indices) -> None:
    """Striding through one permutation is far faster than drawing another. `stride` is coprime to its length."""
    place = 0
    for i in range(len(order)):
        order[i] = visits[permutation[place]]
        place += stride - len(permutation) * (place + stride >= len(permutation))


@inline
def _fetch_rows(
    order: Pointer, starts: Pointer, indices: Pointer, values: Pointer, y: Pointer, duals: Pointer, k_stride: int
) -> None:
    """Rows come in random order, so each level of indirection is fetched a few rows before it is needed."""
    prefetch(advance(starts, order[AHEAD]), 0, 1)
    row = order[AHEAD // 2]
    prefetch(advance(y, row), 0, 1)
    for place in range(0, k_stride, CACHE_LINE // 4):
        prefetch(advance(duals, int(row) * k_stride + place), 0, 1)
    for line in range(3):
        prefetch(advance(indices, starts[row]), line * CACHE_LINE // 2, 1)
        prefetch(advance(values, starts[row]), line * CACHE_LINE, 1)


@Stage
def binomial_ascent(
    n: int,
    order: Pointer,
    starts: Pointer,
    indices: Pointer,
    values: Pointer,
    y: Pointer,
    weights: Pointer | None,
    settings: Pointer,
    duals: Pointer,
    coef: Pointer,
    intercept: Pointer,
    findings: Pointer,
    batch_size: int,
    spare: Pointer,
) -> None:
    """A few rows are read before any is written, so that the CPU can overlap them. `spare` holds two values each."""
    etas, norms = spare, advance(spare, BATCH)
    for first in range(0, n, batch_size):
        batch = advance(order, first)
        count = min(batch_size, n - first)
        for i in range(count):
            _fetch_rows(advance(batch, i), starts, indices, values, y, duals, 1)
            eta = 1.0 * intercept[0]
            norm = settings[1]
            for e in range(starts[batch[i]], starts[batch[i] + 1]):
                eta += values[e] * np.float64(coef[indices[e]])
                norm += 1.0 * values[e] * values[e]
            etas[i], norms[i] = eta, norm
        for i in range(count):
            row = batch[i]
            weight = 1.0 if weights is None else weights[row]
            stiffness = norms[i] * weight * settings[0] * _RELAXATION
            p = sigmoid_pair(etas[i])[0]
            q = duals[row] + 1.0 * y[row]
            steepest = min(max(0.5, min(p, q)), max(p, q))  # the probability between the two with most curvature
            change = (p - q) / (1 + 0.5 * stiffness * (p * (1 - p) + steepest * (1 - steepest)))
            duals[row] += change
            etas[i] = change * weight * settings[0]
            findings[2 * row] = weight * stiffness * (p - q) ** 2
            findings[2 * row + 1] = weight * abs(p - y[row])
        for i in range(count):
            change = etas[i]
            for e in range(starts[batch[i]], starts[batch[i] + 1]):
                coef[indices[e]] -= change * values[e]
            intercept[0] -= change * settings[1]


@Stage
def multinomial_ascent(
    n: int,
    order: Pointer,
    starts: Pointer,
    indices: Pointer,
    values: Pointer,
    y: Pointer,
    weights: Pointer | None,
    settings: Pointer,
    duals: Pointer,
    coef: Pointer,
    intercept: Pointer,
    findings: Pointer,
    k: int,
    k_stride: int,
    spare: Pointer,
) -> None:
    """`k_stride` is whole vectors. `spare` has room for three rows of that length, and starts as zeros."""
    zero = zeros(coef, 1)
    lanes = length(zero)
    odds, change, reach = spare, advance(spare, k_stride), advance(spare, 2 * k_stride)
    for i in range(n):
        _fetch_rows(advance(order, i), starts, indices, values, y, duals, k_stride)
        for e in range(starts[order[i + 2]], starts[order[i + 2] + 1]):
            for c in range(0, k_stride, lanes):
                prefetch(advance(coef, int(indices[e]) * k_stride + c), 0, 1)
        row = order[i]
        label = int(y[row])
        own = advance(duals, int(row) * k_stride)
        norm = settings[1]
        weight = 1.0 if weights is None else weights[row]
        for e in range(starts[row], starts[row + 1]):
            norm += 1.0 * values[e] * values[e]
        for c in range(0, k_stride, lanes):
            eta = load(zero, intercept, c, None)
            for e in range(starts[row], starts[row + 1]):
                eta += load(zero, coef, int(indices[e]) * k_stride + c, None) * (1.0 * values[e])
            store(odds, c, eta)
        top = odds[label] + _WIDEST_ODDS
        for c in range(k_stride):
            odds[c] = exp_nonpositive(min(max(odds[c] - top, -2 * _WIDEST_ODDS), 0.0)) * (c < k)
        all_odds = zero
        for c in range(0, k_stride, lanes):
            all_odds += load(zero, odds, c, None)
        share = 1 / total(all_odds)
        stiffness = norm * weight * settings[0] * _RELAXATION
        # The Newton step for the row's duals, whose curvature is diagonal but for the rule that they sum to 1.
        changes = reaches = squares = zero
        for c in range(0, k_stride, lanes):
            p, q = load(zero, odds, c, None) * share, load(zero, own, c, None)
            curvature = (p + maximum(p, q)) * 0.5
            damping = (zero + 1.0) / (curvature * stiffness + 1.0)
            store(change, c, (p - q) * damping)
            store(reach, c, curvature * damping)
            changes += (p - q) * damping
            reaches += curvature * damping
            squares += (p - q) * (p - q)
        excess = total(changes) / total(reaches)
        for c in range(0, k_stride, lanes):
            step = load(zero, change, c, None) - load(zero, reach, c, None) * excess
            add_to(own, c, step)
            step = step * (-weight * settings[0])
            for e in range(starts[row], starts[row + 1]):
                add_to(coef, int(indices[e]) * k_stride + c, step * (1.0 * values[e]))
            add_to(intercept, c, step * settings[1])
        findings[2 * row] = weight * stiffness * total(squares)
        findings[2 * row + 1] = weight * (1 - odds[label] * share)
