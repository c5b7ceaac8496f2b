"""Work on a vector of parameters. NumPy would make many sweeps over a long one, and many calls for a short one."""

import math

from fastlogit.kernels.compiler import Matrix, Places, Routine, Values, inline
from fastlogit.kernels.pointers import advance, start_of
from fastlogit.kernels.simd import LANES, load, total, zeros


@inline
def _product(centre: float, slope: float) -> float:
    """Rounded, as a constant column's gradient is, so that the two cancel. The zero keeps it from being fused."""
    return centre * slope + 0.0


@Routine
def centre_gradient(gradient: Values, centre: Matrix, k: int, thresholds: bool, factors: Values, out: Values) -> None:
    """The gradient for columns that have `centre`, of shape (columns, 1 or k), taken off; times `factors`."""
    p, by_class = len(centre), centre.shape[1] > 1
    of_ones = 0.0
    for i in range(p * k, len(gradient)):
        out[i] = gradient[i] * factors[i]
        of_ones -= gradient[i]
    if k == 1:
        slope = of_ones if thresholds else gradient[p]
        for j in range(p):
            out[j] = (gradient[j] - _product(centre[j, 0], slope)) * factors[j]
    else:
        for j in range(p):
            for c in range(k):
                i = j * k + c
                out[i] = (gradient[i] - _product(centre[j, c if by_class else 0], gradient[p * k + c])) * factors[i]


@Routine
def shift_intercepts(step: Values, centre: Matrix, k: int, sign: int) -> None:
    """Add what the step does to a row at `centre`, times `sign`, to the intercepts' part of it."""
    p, by_class = len(centre), centre.shape[1] > 1
    if k == 1:
        zero = shares = zeros(start_of(step), 2)
        for j in range(0, p, 2 * LANES):
            shares += load(zero, start_of(step), j, p - j) * load(zero, start_of(centre), j, p - j)
        for i in range(p, len(step)):
            step[i] += sign * total(shares)
    else:
        intercepts = advance(start_of(step), p * k)
        for j in range(p):
            row = advance(start_of(step), j * k)
            for c in range(k):
                intercepts[c] += sign * centre[j, c if by_class else 0] * row[c]


@inline
def violation(theta: float, gradient: float, l1: float, lower: float, upper: float) -> float:
    """The smallest subgradient of the whole objective, given the smooth part's."""
    rightwards, leftwards = gradient + (-l1 if theta < 0 else l1), gradient + (l1 if theta > 0 else -l1)
    return min(rightwards, 0.0) * (theta < upper) + max(leftwards, 0.0) * (theta > lower)


@inline
def is_free(theta: float, l1: float, lower: float, upper: float) -> bool:
    """Whether a parameter is at neither a kink nor a bound."""
    return ((theta != 0) | (l1 == 0)) & (lower < theta) & (theta < upper)


@inline
def orthant(theta: float, gradient: float, l1: float, lower: float, upper: float) -> tuple[float, float, float]:
    """The L1 part's slope, and the interval in which it holds. A zero opens toward the downhill side."""
    slope = l1 if (theta > 0) | ((theta == 0) & (gradient <= 0)) else -l1
    return slope, max(lower, 0.0) if slope > 0 else lower, min(upper, 0.0) if slope < 0 else upper


@inline
def list_free(theta: Values, l1: Values, lower: Values, upper: Values, places: Places) -> int:
    count = 0
    for j in range(len(theta)):
        places[count] = j
        count += is_free(theta[j], l1[j], lower[j], upper[j])
    return count


@inline
def shrunk(pull: float, l1: float) -> float:
    """Soft thresholding."""
    return pull - min(max(pull, -l1), l1)


@Routine
def proximal_step(theta: Values, gradient: Values, l1: Values, lower: Values, upper: Values, end: Values) -> None:
    """Step downhill by the gradient, shrink and clip."""
    for j in range(len(theta)):
        end[j] = min(max(shrunk(theta[j] - gradient[j], l1[j]), lower[j]), upper[j])


@Routine
def duality_gap(
    theta: Values, gradient: Values, loss: float, l2: Values, l1: Values, lower: Values, upper: Values
) -> float:
    """A bound on loss(theta) + penalty(theta), less its minimum. `gradient` includes the ridge's.

    Let g be the loss's own gradient. The loss is convex and never negative, so for any share s in [0, 1],
    loss(u) >= s * (loss(theta) + g' (u - theta)). That plus the penalty is minimised one coefficient at a time. The
    share is the largest for which the minimum is finite.
    """
    share = 1.0
    for j in range(len(theta)):
        is_open = lower[j] == -math.inf if gradient[j] > 0 else upper[j] == math.inf
        if l2[j] == 0 and is_open and abs(gradient[j]) > l1[j]:
            share = min(share, l1[j] / abs(gradient[j]))
    if share == 0:
        return math.inf
    gap = (1 - share) * loss
    for j in range(len(theta)):
        slope = share * (gradient[j] - l2[j] * theta[j])
        best = shrunk(-slope, l1[j] * (1 + 1e-15))
        best = min(max(best / l2[j] if best != 0 else 0.0, lower[j]), upper[j])
        gap += (theta[j] - best) * (slope + 0.5 * l2[j] * (theta[j] + best)) + l1[j] * (abs(theta[j]) - abs(best))
    return gap


@Routine
def add_ridge(theta: Values, l2: Values, gradient: Values) -> float:
    """Add the ridge's gradient, and return its value; or NaN, if the gradient is not finite."""
    zero = squares = checks = zeros(start_of(theta), 1)
    for j in range(0, len(theta), LANES):
        count = len(theta) - j
        values = load(zero, start_of(theta), j, count)
        slopes = values * load(zero, start_of(l2), j, count)
        squares += slopes * values
        checks += (slopes + load(zero, start_of(gradient), j, count)) * 0.0
    for j in range(len(theta)):
        gradient[j] += l2[j] * theta[j]
    return 0.5 * total(squares) + total(checks)


@Routine
def subtract_class_means(values: Values, k: int, out: Values) -> None:
    zero = zeros(start_of(values), 1)
    for first in range(0, len(values), k):
        row, sums = advance(start_of(values), first), zero
        for c in range(0, k, LANES):
            sums += load(zero, row, c, k - c)
        mean, result = total(sums) / k, advance(start_of(out), first)
        for c in range(k):
            result[c] = row[c] - mean


@Routine
def snap(theta: Values, scaled: Values, unit: Values, l1: Values, lower: Values, upper: Values) -> None:
    """Clip `theta`, and put it exactly at zero or a bound wherever `scaled`, which is `theta / unit`, is there."""
    for j in range(len(theta)):
        value = 0.0 if (scaled[j] == 0) & (l1[j] > 0) else min(max(theta[j], lower[j]), upper[j])
        value = lower[j] if scaled[j] == lower[j] / unit[j] else value
        theta[j] = upper[j] if scaled[j] == upper[j] / unit[j] else value


@Routine
def violations(theta: Values, gradient: Values, l1: Values, lower: Values, upper: Values, out: Values) -> None:
    for j in range(len(theta)):
        out[j] = violation(theta[j], gradient[j], l1[j], lower[j], upper[j])


@Routine
def orthants(theta: Values, gradient: Values, l1: Values, lower: Values, upper: Values, out: Matrix) -> None:
    for j in range(len(theta)):
        out[0, j], out[1, j], out[2, j] = orthant(theta[j], gradient[j], l1[j], lower[j], upper[j])


@Routine
def absolute_change(old: Values, new: Values, l1: Values) -> float:
    """The change in the L1 part, term by term, so that a tiny one is not lost."""
    change = 0.0
    for j in range(len(l1)):
        change += l1[j] * (abs(new[j]) - abs(old[j]))
    return change


@Routine
def split_gradient(
    x: Values, gradient: Values, low: Values, high: Values, free: Values, leaving: Values
) -> tuple[float, float]:
    """Its parts for the variables inside a box, and for those that want to leave a wall; and their squared lengths."""
    size = pressure = 0.0
    for j in range(len(x)):
        slope, above, below = gradient[j], x[j] > low[j], x[j] < high[j]
        inside, away = slope * (above & below), slope * ((above != below) & ((slope > 0) == above))
        free[j], leaving[j] = inside, away
        size, pressure = size + inside * inside, pressure + away * away
    return size, pressure


@Routine
def step_in_box(
    x: Values, direction: Values, length: float, low: Values, high: Values, end: Values, room: Values
) -> tuple[float, float, float]:
    """Find where a step ends when clipped, and the length at which each variable meets a wall.

    Return the least of those, and the norms of what clipping cut off and of what it left.
    """
    for j in range(len(x)):
        wall = high[j] if direction[j] > 0 else low[j]
        room[j] = (wall - x[j]) / direction[j] if direction[j] != 0 else math.inf
        end[j] = min(max(x[j] + length * direction[j], low[j]), high[j])
    nearest, cut, left = math.inf, 0.0, 0.0
    for j in range(len(x)):
        lost, kept = x[j] + length * direction[j] - end[j], end[j] - x[j]
        nearest, cut, left = min(nearest, room[j]), cut + lost * lost, left + kept * kept
    return nearest, math.sqrt(cut), math.sqrt(left)
