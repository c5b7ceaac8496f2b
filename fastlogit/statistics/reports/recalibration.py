"""Cox's (1958) calibration slope and intercept: logistic regressions of the outcome on the predicted log-odds."""

import numpy as np

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response, make_family
from fastlogit.optimize.exact import ExactFit
from fastlogit.statistics.fitting.estimate import estimate, fitting_context

_LEAST_PROBABILITY = np.finfo(np.float64).tiny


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
