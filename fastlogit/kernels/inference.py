"""Stages for standard errors, influence and marginal effects."""

import math

from fastlogit.kernels.binomial import PROBIT
from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.elementary import exp_nonpositive, sigmoid_pair
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, add_to, load, maximum, minimum, store, total, zeros

_SQRT_HALF = math.sqrt(0.5)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
FULL_LEVERAGE = 1 - 1e-10  # a row with more is fitted by a parameter of its own


@Stage
def sum_squares(n: int, values: Pointer, stride: int, out: Pointer) -> None:
    """The squared length of each row."""
    zero = zeros(values, 1)
    for i in range(n):
        squares = zero
        for step in range(stride // LANES):
            part = load(zero, values, i * stride + step * LANES, None)
            squares += part * part
        out[i] = values[i] * values[i] if stride == 1 else total(squares)


@Stage
def scale_rows(n: int, values: Pointer, stride: int, factor: Pointer, out: Pointer) -> None:
    if stride == 1:
        for i in range(n):
            out[i] = values[i] * factor[i]
    else:
        for i in range(n):
            row = advance(values, i * stride)
            target = advance(out, i * stride)
            times = factor[i]
            for c in range(stride):
                target[c] = row[c] * times


@Stage
def score_factors(n: int, frequencies: Pointer, hat: Pointer | None, out: Pointer, n_undefined: Pointer) -> None:
    """What to multiply a row's score by, so that its square counts each of the row's copies once."""
    for i in range(n):
        out[i] = 1.0 / math.sqrt(frequencies[i])
        if hat is not None:
            own = hat[i] / frequencies[i]
            n_undefined[0] += own > FULL_LEVERAGE
            out[i] /= 1.0 - min(own, FULL_LEVERAGE)


@Stage
def add_outer(n: int, values: Pointer, k: int, stride: int, sums: Pointer) -> None:
    """sums += the outer product of each row with itself. Rows are mostly zeros."""
    for i in range(n):
        row = advance(values, i * stride)
        for c in range(k):
            if row[c] != 0:
                for d in range(k):
                    sums[c * k + d] += row[c] * row[d]


@Stage
def add_tile_by_group(
    n: int, groups: Pointer, tile: Pointer, stride: int, p: int, factor: Pointer, k: int, k_stride: int, sums: Pointer,
    width: int,
) -> None:  # fmt: skip
    """sums[group, c, :p] += factor[c] * tile[:p], where the last axis of `sums` has room for `width` values."""
    zero = zeros(sums, 1)
    for i in range(n):
        for c in range(k):
            out = advance(sums, (groups[i] * k + c) * width)
            times = factor[i * k_stride + c]
            for step in range((p + LANES - 1) // LANES):
                j = step * LANES
                add_to(out, j, load(zero, tile, i * stride + j, p - j) * times)


@Stage
def add_entries_by_group(
    n: int, groups: Pointer, starts: Pointer, indices: Pointer, values: Pointer | None, centre: Pointer, scale: Pointer,
    factor: Pointer, k: int, k_stride: int, sums: Pointer, width: int,
) -> None:  # fmt: skip
    """As `add_tile_by_group`, for compressed rows."""
    for i in range(n):
        for c in range(k):
            out = advance(sums, (groups[i] * k + c) * width)
            times = factor[i * k_stride + c]
            for e in range(starts[i], starts[i + 1]):
                j = indices[e]
                out[j] += ((1.0 if values is None else values[e]) - centre[j]) * scale[j] * times


@Stage
def jeffreys_slope(n: int, eta: Pointer, hat: Pointer, out: Pointer) -> None:
    """The derivative in eta of half the log-determinant of a logit model's information."""
    for i in range(n):
        event, non_event = sigmoid_pair(eta[i])
        out[i] = 0.5 * hat[i] * (non_event - event)


@Stage
def binomial_influence(
    n: int, y: Pointer, weights: Pointer, frequencies: Pointer, loss: Pointer, slope: Pointer, information: Pointer,
    leverage: Pointer, probabilities: Pointer, n_parameters: int, out: Pointer, out_stride: int,
) -> None:  # fmt: skip
    """For one copy of each row: hat, Cook's distance, and response, Pearson, deviance and standardised residuals."""
    for i in range(n):
        share = 1.0 / frequencies[i]
        hat = leverage[i] * share
        deviance = loss[i]
        if 0 < y[i] < 1:
            deviance += weights[i] * (y[i] * math.log(y[i]) + (1 - y[i]) * math.log1p(-y[i]))
        residual = y[i] * probabilities[2 * i] - (1 - y[i]) * probabilities[2 * i + 1]
        pearson = -slope[i] * math.sqrt(share / information[i]) if slope[i] != 0 else 0.0
        inflation = 1.0 / (1.0 - hat) if hat <= FULL_LEVERAGE else math.nan
        out[i] = hat
        out[i + out_stride] = (pearson * inflation) ** 2 * hat / n_parameters
        out[i + 2 * out_stride] = residual
        out[i + 3 * out_stride] = pearson
        out[i + 4 * out_stride] = math.copysign(math.sqrt(2 * max(deviance, 0.0) * share), residual)
        out[i + 5 * out_stride] = pearson * math.sqrt(inflation)


@Stage
def natural_splines(
    n: int, x: Pointer, stride: int, width: int, origins: Pointer, scales: Pointer, knots: Pointer, factors: Pointer,
    n_curves: int, out: Pointer,
) -> None:  # fmt: skip
    """The curved part of a natural cubic spline in each of `width` columns: rows of shape (n_curves, width).

    `origins` and `scales` put a column's outer knots at 0 and 1. `knots` has a row for each curve, and then one for
    the last knot below 1, and `factors` is 1 / (1 - knots). Their rows are whole vectors.
    """
    zero = zeros(out, 1)
    n_steps = (width + LANES - 1) // LANES
    for i in range(n):
        for curve in range(n_curves):
            for step in range(n_steps):
                j = step * LANES
                own = curve * n_steps * LANES + j
                last = n_curves * n_steps * LANES + j
                u = (load(zero, x, i * stride + j, None) - load(zero, origins, j, None)) * load(zero, scales, j, None)
                inside = minimum(u, zero + 1.0)  # beyond it the curve is a line, and cubes would cancel
                own_knot = load(zero, knots, own, None)
                last_knot = load(zero, knots, last, None)
                a, b = maximum(inside - own_knot, zero), maximum(inside - last_knot, zero)
                cubic = a * a * a * load(zero, factors, own, None) - b * b * b * load(zero, factors, last, None)
                store(out, (i * n_curves + curve) * width + j, cubic + (last_knot - own_knot) * (u - inside) * 3.0)


@Stage
def add_shifts(n: int, eta: Pointer, sign: int, shifts: Pointer, stride: int, out: Pointer) -> None:
    """out[i, c] = shifts[c] + sign * eta[i]."""
    for i in range(n):
        row = advance(out, i * stride)
        value = sign * eta[i]
        for c in range(stride):
            row[c] = shifts[c] + value


@Stage
def wald_limits(n: int, eta: Pointer, error: Pointer, z: Pointer, low: Pointer, high: Pointer) -> None:
    for i in range(n):
        low[i] = eta[i] - z[0] * error[i]
        high[i] = eta[i] + z[0] * error[i]


@Stage
def distribution(n: int, link: int, z: Pointer, stride: int, below: Pointer, density: Pointer) -> None:
    """The link's distribution function, and its derivative."""
    if link == 0:
        for i in range(n * stride):
            lower, upper = sigmoid_pair(z[i])
            below[i] = lower
            density[i] = lower * upper
    elif link == PROBIT:
        for i in range(n * stride):
            density[i] = _NORMAL_PEAK * exp_nonpositive(-0.5 * z[i] * z[i])
        for i in range(n * stride):
            below[i] = 0.5 * math.erfc(-z[i] * _SQRT_HALF)
    else:
        for i in range(n * stride):
            rate = math.exp(min(z[i], 7.0))
            below[i] = -math.expm1(-rate)
            density[i] = rate * exp_nonpositive(-rate)


@Stage
def shifted_softmax(
    n: int, k: int, k_stride: int, eta: Pointer, shifts: Pointer, n_shifts: int, weights: Pointer, spare: Pointer,
    sums: Pointer, out: Pointer, stride: int,
) -> None:  # fmt: skip
    """For each shift of the predictors: add up the probabilities, and write their weighted (k, k) Jacobian."""
    size = n_shifts * k
    for i in range(n):
        for m in range(n_shifts):
            top = -math.inf
            for c in range(k):
                spare[m * k + c] = eta[i * k_stride + c] + shifts[m * k + c]
                top = max(top, spare[m * k + c])
            for c in range(k):
                spare[m * k + c] -= top
        for place in range(size):
            spare[place] = exp_nonpositive(spare[place])
        for m in range(n_shifts):
            odds = advance(spare, m * k)
            all_odds = 0.0
            for c in range(k):
                all_odds += odds[c]
            share = 1.0 / all_odds
            for c in range(k):
                mean = weights[i] * odds[c] * share
                row = advance(out, i * stride + (m * k + c) * k)
                sums[m * k + c] += mean
                for d in range(k):
                    row[d] = mean * ((c == d) - odds[d] * share)
