"""Cox's (1958) calibration slope and intercept: logistic regressions of the outcome on the predicted log-odds."""

import numpy as np

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response, make_family
from fastlogit.optimize import batches, small
from fastlogit.optimize.exact import ExactFit
from fastlogit.optimize.records import Settings
from fastlogit.statistics.fitting.estimate import estimate, fitting_context

_LEAST_PROBABILITY = np.finfo(np.float64).tiny
_LOGISTIC = make_family("binomial", "logit", 2)
_SETTINGS = Settings(tol=1e-6)  # with the last step, that leaves a slope right to about eight digits


def log_odds_of(probabilities: np.ndarray, label: int) -> np.ndarray:
    """Of one class against the rest. Classes are along the last axis; their sum keeps digits that 1 - p would lose."""
    rest = np.delete(probabilities, label, axis=-1).sum(axis=-1)
    return np.log(np.maximum(probabilities[..., label], _LEAST_PROBABILITY) / np.maximum(rest, _LEAST_PROBABILITY))


def slope_and_intercept(
    log_odds: np.ndarray, is_event: np.ndarray, weights: np.ndarray, n_threads: int
) -> tuple[float, float]:
    """The intercept is from a fit of its own, with the slope held at 1. Constant predictions have no slope."""
    design = Design([dense_part(log_odds[:, None])], len(log_odds))

    def fitted(columns: list[int], offset: np.ndarray | None) -> ExactFit:
        response = Response.unchecked(_LOGISTIC, is_event.view(np.uint8), weights, offset, n_threads)
        rows = MemoryRows(design, _LOGISTIC, response, n_threads)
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


def many_slopes(log_odds: np.ndarray, y: np.ndarray, weights: np.ndarray, n_threads: int) -> np.ndarray:
    """The slope for each row of `log_odds` and `weights`, or NaN if it is not finite.

    Refits are nearly calibrated, so the compiled loop starts them all from an intercept of 0 and a slope of 1.
    """
    loop = small.Loop(_LOGISTIC, np.zeros(2), True, _SETTINGS)
    vectors = y, weights.T, None, np.array([0.0, 1.0])
    results = batches.fit_sharing(loop, None, len(log_odds), vectors, n_threads, own_column=log_odds.T)
    is_constant = np.isnan(results.errors[:, 1])
    slopes = np.where(is_constant, np.nan, results.theta[:, 1])
    for fit in np.flatnonzero(~results.is_done):
        has_both = weights[fit, y > 0].any() and weights[fit, y == 0].any()
        slopes[fit] = slope_and_intercept(log_odds[fit], y > 0, weights[fit], n_threads)[0] if has_both else np.nan
    return np.where(np.isfinite(slopes), slopes, np.nan)
