"""Scores of many fits' predictions for the same rows. Here a program's rows are the fits."""

from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.pointers import advance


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
