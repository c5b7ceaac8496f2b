"""Scores of many fits' predictions for the same rows. Here a program's rows are the fits."""

from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.elementary import sigmoid_pair
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, load, total, zeros


@Stage
def areas_and_errors(
    n: int, n_rows: int, orders: Pointer, all_chances: Pointer, y: Pointer, all_weights: Pointer, out: Pointer
) -> None:
    """Each fit's area under the ROC curve, and its mean squared error. `orders` sort the chances, and `y` is 0 or 1.

    Each event is paired with the weight of the non-events below it. Rows that tie are taken together, and count half.
    """
    for fit in range(n):
        order = advance(orders, fit * n_rows)
        chances = advance(all_chances, fit * n_rows)
        weights = advance(all_weights, fit * n_rows)
        pairs = squares = 0.0
        events = non_events = 0.0  # below the current tie
        tied_events = tied_non_events = 0.0
        for place in range(n_rows):
            row = order[place]
            tied_events += weights[row] * y[row]
            tied_non_events += weights[row] * (1 - y[row])
            squares += weights[row] * (chances[row] - y[row]) ** 2
            if place + 1 == n_rows or chances[order[place + 1]] != chances[row]:
                pairs += tied_events * (non_events + tied_non_events / 2)
                events += tied_events
                non_events += tied_non_events
                tied_events = tied_non_events = 0.0
        out[2 * fit] = pairs / (events * non_events)
        out[2 * fit + 1] = squares / (events + non_events)


@Stage
def line_derivatives(
    n: int, n_rows: int, all_x: Pointer, y: Pointer, all_weights: Pointer, lines: Pointer, spare: Pointer, out: Pointer
) -> None:
    """For each fit, the logistic model `a + b x` at its line (a, b). `spare` has room for two values a row.

    `out` gets five values a fit: the score in a and b, and then the information in (a, a), (a, b) and (b, b).
    """
    residuals = spare
    curvatures = advance(spare, n_rows)
    zero = zeros(spare, 1)
    for fit in range(n):
        x = advance(all_x, fit * n_rows)
        weights = advance(all_weights, fit * n_rows)
        intercept = lines[2 * fit]
        slope = lines[2 * fit + 1]
        for row in range(n_rows):
            chance, rest = sigmoid_pair(intercept + slope * x[row])
            residuals[row] = weights[row] * (y[row] - chance)
            curvatures[row] = weights[row] * chance * rest
        score_a = score_b = aa = ab = bb = zero
        for first in range(0, n_rows, LANES):
            count = min(LANES, n_rows - first)
            some_x = load(zero, x, first, count)
            residual = load(zero, residuals, first, count)
            curvature = load(zero, curvatures, first, count)
            score_a += residual
            score_b += residual * some_x
            aa += curvature
            ab += curvature * some_x
            bb += curvature * some_x * some_x
        for place, sums in enumerate((score_a, score_b, aa, ab, bb)):
            out[5 * fit + place] = total(sums)
