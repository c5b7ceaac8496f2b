"""Predictions and their intervals, which are found on an unbounded scale and carried back."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from fastlogit.data.design import Design
from fastlogit.exceptions import warn
from fastlogit.kernels import classes
from fastlogit.kernels.program import by_row
from fastlogit.objective.predictor import Prediction
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.frames import every_pair, index_of
from fastlogit.statistics.inference.probabilities import EventProbability
from fastlogit.statistics.inputs.encoder import Encoded
from fastlogit.statistics.inputs.products import product
from fastlogit.statistics.inputs.reading import Inputs
from fastlogit.statistics.inputs.tables import missing_rows
from fastlogit.statistics.row_variances import distribution, local_model, predictor_variances

SCALES = ("probability", "odds", "linear")
_COLUMNS = ["estimate", "se", "low", "high"]
_LEAST_MARGIN = 1e-3  # a separated row's is at least 20, and any other's is rounding error
_BLIND_MOVE = 1e-4


class Request(NamedTuple):
    design: Design
    offset: np.ndarray | None
    scale: str
    z: float | None  # the critical value, if intervals are wanted


def predict_training(fit: Fit, scale: str, z: float | None) -> np.ndarray | pd.DataFrame:
    """A row that was left out for its response or its weight gets a prediction all the same."""
    encoded = fit.shard.encoded
    reusable = fit.shard.n_rows == len(encoded.kept) or not fit.model.encoder.row_wise
    return predict_inputs(fit, fit.in_memory.inputs, scale, z, True, encoded if reusable else None)


def predict_inputs(
    fit: Fit, inputs: Inputs, scale: str, z: float | None, training: bool, encoded: Encoded | None = None
) -> np.ndarray | pd.DataFrame:
    if scale not in SCALES:
        raise ValueError(f"scale must be 'probability', 'odds' or 'linear'; got {scale!r}.")
    design, kept, *_ = encoded or _encode(fit, inputs, training)
    if design.n_rows:
        if not training:
            _warn_if_blind(fit, design)
        found = predict_design(fit, Request(design, inputs.numbers("offset", kept), scale, z))
    else:
        found = np.empty((1 if z is None else len(_COLUMNS), 0, len(_labels(fit, scale) or [None])))
    if design.n_rows < len(kept):
        known, found = found, np.full((len(found), len(kept), found.shape[2]), np.nan)
        found[:, kept] = known
    return labelled(fit, found, scale, inputs.index)


def labelled(fit: Fit, found: np.ndarray, scale: str, index: pd.Index | None) -> np.ndarray | pd.DataFrame:
    """`found` is as `predict_design` gives it. Only intervals need the rows' `index`."""
    labels, (n_figures, n_rows, _) = _labels(fit, scale), found.shape
    if n_figures == 1:
        return found[0, :, 0] if labels is None else found[0]
    columns = index_of(_COLUMNS) if labels is None else every_pair(index_of(_COLUMNS), pd.Index(labels))
    return pd.DataFrame(found.transpose(1, 0, 2).reshape(n_rows, len(columns)), index, columns, copy=False)


def _encode(fit: Fit, inputs: Inputs, training: bool) -> Encoded:
    offsets = [series for name, series in inputs.vectors.items() if name == "offset"]
    known = ~missing_rows(offsets, len(inputs.index))
    return fit.model.encoder.encode(inputs.source, known, fit.model.n_threads, training)


def _labels(fit: Fit, scale: str) -> list[object] | None:
    """Of the columns, if there is more than one value a row."""
    if fit.family.has_event or (scale == "linear" and fit.family.k == 1):
        return None
    return fit.model.outcome.classes[1:] if scale == "linear" else fit.model.outcome.listed


def predict_design(fit: Fit, request: Request) -> np.ndarray:
    """Shape (1 or 4, rows, outputs): the estimate, and if asked its standard error and limits."""
    if request.scale == "linear":
        return _linear_predictors(fit, request)
    if not fit.family.has_event:
        return fit.model.outcome.in_own_order(_by_class(fit, request))
    if request.scale == "odds":
        return _odds(fit, _linear_predictors(fit, request))
    return _event_probability(fit, request)


def _warn_if_blind(fit: Fit, design: Design) -> None:
    blind = fit.estimate.blind
    if blind.size:
        coef, intercepts = fit.family.split(blind @ np.cos(np.arange(blind.shape[1])))
        moves = np.abs(product(design, coef, fit.model.n_threads) + fit.family.intercept_sign * intercepts).max(axis=1)
        if count := np.count_nonzero(moves > _BLIND_MOVE):
            warn(
                f"In {count:,} of these rows an aliased term does not follow from the others, as it did in the fit. "
                "Their predictions take its coefficient as zero, which the data cannot confirm."
            )


def _linear(fit: Fit, design: Design, theta: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """Shape (rows, predictors), without a multinomial model's reference class."""
    eta = Prediction(design, fit.family, theta, fit.model.n_threads, offset).linear()
    return eta.reshape(design.n_rows, -1)[:, fit.family.free_classes]


def _at_limits(fit: Fit, design: Design, found: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """A row that separation moves is at one end of the scale, and has no interval."""
    if fit.estimate.separation is not None:
        margins = _linear(fit, design, fit.estimate.separation.direction)
        found[:, np.abs(margins) > _LEAST_MARGIN] = np.nan
        found[0, margins < -_LEAST_MARGIN], found[0, margins > _LEAST_MARGIN] = lowest, highest
    return found


def _linear_predictors(fit: Fit, request: Request) -> np.ndarray:
    design, offset, _, z = request
    eta = _linear(fit, design, fit.estimate.theta, offset)
    if z is None:
        return _at_limits(fit, design, eta[None], -np.inf, np.inf)
    error = np.sqrt(predictor_variances(design, fit.family, fit.covariance.root, fit.model.n_threads).T)
    return _at_limits(fit, design, np.array([eta, error, eta - z * error, eta + z * error]), -np.inf, np.inf)


def _event_probability(fit: Fit, request: Request) -> np.ndarray:
    design, offset, _, z = request
    prediction = Prediction(design, fit.family, fit.estimate.theta, fit.model.n_threads, offset)
    found = prediction.find(EventProbability.of(fit, z))
    return _at_limits(fit, design, found, 0, 1)


def _odds(fit: Fit, linear: np.ndarray) -> np.ndarray:
    """A binomial model's figures, from those of its linear predictor."""
    link, eta = fit.family.link, linear[0]
    if link == "probit":
        found = scipy.special.ndtr(linear) / scipy.special.ndtr(-linear)
    else:
        found = np.exp(linear) if link == "logit" else np.expm1(np.exp(linear))
    if len(linear) > 1:  # the second figure is no point on the scale, but a standard error
        odds = found[0]
        slope = odds if link == "logit" else distribution(link, eta, fit.model.n_threads)[1] * (1 + odds) ** 2
        found[1] = slope * linear[1]
    return found


def _by_class(fit: Fit, request: Request) -> np.ndarray:
    """Each class's interval is symmetric in the log-odds of that class against the rest."""
    design, offset, scale, z = request
    family, theta, root, n_threads = fit.family, fit.estimate.theta, fit.covariance.root, fit.model.n_threads
    mean = Prediction(design, family, theta, n_threads, offset).probabilities()
    if scale == "probability" and z is None:
        return mean[None]
    rest = mean @ (1 - np.eye(family.n_classes))  # 1 - mean would cancel
    estimate = mean if scale == "probability" else mean / rest
    if z is None:
        return estimate[None]
    error, (program, _, jacobian, covariance) = np.empty_like(mean), local_model(design, family, theta, root, offset)
    program.add(classes.probability_errors, family.n_classes - 1, jacobian, covariance, by_row(error))
    program.run(n_threads)
    if fit.estimate.separation is not None:  # where doubling the distance matters, the limit is 0 or 1
        further = Prediction(design, family, theta + fit.estimate.separation.direction, n_threads, offset)
        vanishing = further.probabilities() <= mean * (1 - _LEAST_MARGIN)
        error[vanishing | (vanishing.sum(axis=1, keepdims=True) == family.n_classes - 1)] = np.nan
    log_odds, reach = np.log(mean / rest), z * error / (mean * rest)
    if scale == "odds":
        return np.array([estimate, error / rest**2, np.exp(log_odds - reach), np.exp(log_odds + reach)])
    return np.array([estimate, error, scipy.special.expit(log_odds - reach), scipy.special.expit(log_odds + reach)])
