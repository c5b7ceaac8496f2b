"""Scores of predictions, for when there are too many sets of them to score with NumPy."""

from fastlogit.kernels.compiler import Places, Routine, Values


@Routine
def area_and_error(order: Places, chances: Values, y: Values, weights: Values) -> tuple[float, float]:
    """The area under the ROC curve, and the mean squared error. `order` sorts the chances, and `y` is 0 or 1.

    Each event is paired with the weight of the non-events below it. Rows that tie are taken together, and count half.
    """
    pairs = squares = 0.0
    events = non_events = 0.0  # below the current tie
    tied_events = tied_non_events = 0.0
    for place in range(len(order)):
        row = order[place]
        tied_events += weights[row] * y[row]
        tied_non_events += weights[row] * (1 - y[row])
        squares += weights[row] * (chances[row] - y[row]) ** 2
        if place + 1 == len(order) or chances[order[place + 1]] != chances[row]:
            pairs += tied_events * (non_events + tied_non_events / 2)
            events += tied_events
            non_events += tied_non_events
            tied_events = tied_non_events = 0.0
    return pairs / (events * non_events), squares / (events + non_events)
