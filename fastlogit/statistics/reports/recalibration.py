"""Cox's (1958) calibration slope and intercept: logistic regressions of the outcome on the predicted log-odds."""

import numpy as np

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.kernels.program import Program, by_row
from fastlogit.kernels.scoring import line_derivatives
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response, make_family
from fastlogit.optimize.exact import ExactFit
from fastlogit.statistics.fitting.estimate import estimate, fitting_context

_LEAST_PROBABILITY = np.finfo(np.float64).tiny
_MOST_STEPS = 8
_LAST_STEP = 1e-4  # Newton's method squares the error, so this step leaves about 1e-8


def log_odds_of(probabilities: np.ndarray, label: int) -> np.ndarray:
    """Of one class against the rest. Classes are along the last axis; their sum keeps digits that 1 - p would lose."""
    rest = np.delete(probabilities, label, axis=-1).sum(axis=-1)
    return np.log(np.maximum(probabilities[..., label], _LEAST_PROBABILITY) / np.maximum(rest, _LEAST_PROBABILITY))


def slope_and_intercept(
    log_odds: np.ndarray, is_event: np.ndarray, weights: np.ndarray, n_threads: int
) -> tuple[float, float]:
    """The intercept is from a fit of its own, with the slope held at 1. Constant predictions have no slope."""
    family = make_family("binomial", "logit", 2)
    design = Design([dense_part(log_odds[:, None])], len(log_odds))

    def fitted(columns: list[int], offset: np.ndarray | None) -> ExactFit:
        response = Response.unchecked(family, is_event.view(np.uint8), weights, offset, n_threads)
        rows = MemoryRows(design, family, response, n_threads)
        with fitting_context(rows):
            return estimate(rows, np.array(columns, int), intercept=True)

    line = fitted([0], None)
    shift = fitted([], log_odds)
    if line.signs[0]:  # the predictions separate the classes
        slope = line.signs[0] * np.inf
    else:
        slope = line.theta[0] if line.converged and not len(line.aliased) else np.nan
    intercept = shift.theta[1] if shift.converged and shift.separation is None else np.nan
    return float(slope), float(intercept)


@np.errstate(all="ignore")  # a step that overflows is not settled
def many_slopes(log_odds: np.ndarray, y: np.ndarray, weights: np.ndarray, n_threads: int) -> np.ndarray:
    """The slope for each row of `log_odds` and `weights`, or NaN if it is not finite.

    Refits are nearly calibrated, so a few plain Newton steps from a slope of 1 settle almost all of them at once, with
    no copy of the rows. Any that they do not settle go to the optimizer.
    """
    n_fits, n_rows = log_odds.shape
    lines = np.tile([0.0, 1.0], (n_fits, 1))
    sums = np.empty((n_fits, 5))
    program = Program(n_fits, 3.0 * n_rows, block_rows=1)
    inputs = n_rows, by_row(log_odds), y, by_row(weights), by_row(lines)
    program.add(line_derivatives, *inputs, program.scratch(0, extra=2 * n_rows), by_row(sums))
    for _ in range(_MOST_STEPS):
        program.run(n_threads)
        score_a, score_b, aa, ab, bb = sums.T
        determinants = aa * bb - ab * ab
        steps = np.column_stack([bb * score_a - ab * score_b, aa * score_b - ab * score_a]) / determinants[:, None]
        lines += steps
        is_settled = (np.abs(steps).max(axis=1) < _LAST_STEP) & (determinants > 1e-8 * aa * bb)
        if is_settled.all():
            break
    slopes = lines[:, 1]
    for fit in np.flatnonzero(~is_settled):
        has_both = weights[fit, y > 0].any() and weights[fit, y == 0].any()
        slopes[fit] = slope_and_intercept(log_odds[fit], y > 0, weights[fit], n_threads)[0] if has_both else np.nan
    return np.where(np.isfinite(slopes), slopes, np.nan)
