"""Work on a vector of parameters. NumPy would make many sweeps over a long one, and many calls for a short one."""

import math

from fastlogit.kernels.compiler import Matrix, Places, Routine, Values, inline
from fastlogit.kernels.pointers import start_of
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
        for c in range(k):
            shift = 0.0
            for j in range(p):
                shift += centre[j, c if by_class else 0] * step[j * k + c]
            step[p * k + c] += sign * shift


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


@Routine
def proximal_step(
    theta: Values, gradient: Values, rate: float, l1: Values, lower: Values, upper: Values, end: Values, free: Places
) -> int:
    """Step `rate` times the gradient downhill, shrink and clip. List the parameters then free; return their number."""
    for j in range(len(theta)):
        pull, threshold = theta[j] - rate * gradient[j], rate * l1[j]
        end[j] = min(max(pull - min(max(pull, -threshold), threshold), lower[j]), upper[j])
    return list_free(end, l1, lower, upper, free)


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
