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
from fastlogit.statistics.fitting.likelihood import free_classes
from fastlogit.statistics.fitting.local import distribution, local_model, predictor_variances
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.frames import every_pair, index_of
from fastlogit.statistics.inputs.encoder import Encoded
from fastlogit.statistics.inputs.model import Inputs
from fastlogit.statistics.inputs.products import product
from fastlogit.statistics.inputs.tables import missing_rows

SCALES = ("probability", "odds", "linear")
_COLUMNS = ["estimate", "se", "low", "high"]
_LEAST_MARGIN = 1e-3  # a separated row's is at least 20, and any other's is rounding error
_BLIND_MOVE = 1e-4


class Request(NamedTuple):
    design: Design
    offset: np.ndarray | None
    scale: str
    z: float | None  # the critical value, if intervals are wanted


def predict(fit: Fit, inputs: Inputs | None, scale: str, z: float | None) -> np.ndarray | pd.DataFrame:
    """`inputs` is None for the training data."""
    if inputs is not None:
        return predict_inputs(fit, inputs, scale, z, training=False)
    # A training row that was left out for its response or its weight gets a prediction all the same.
    encoded = fit.shard.encoded
    reusable = encoded.kept.all() or not fit.model.encoder.row_wise
    return predict_inputs(fit, fit.in_memory.inputs, scale, z, True, encoded if reusable else None)


def predict_inputs(
    fit: Fit, inputs: Inputs, scale: str, z: float | None, training: bool, encoded: Encoded | None = None
) -> np.ndarray | pd.DataFrame:
    if scale not in SCALES:
        raise ValueError(f"scale must be 'probability', 'odds' or 'linear'; got {scale!r}.")
    encoded = encoded or _encode(fit, inputs, training)
    kept, labels = encoded.kept, _labels(fit, scale)
    shape = (1 if z is None else len(_COLUMNS), len(kept), 1 if labels is None else len(labels))
    if kept.any() and not training:
        _warn_if_blind(fit, encoded.design)
    request = Request(encoded.design, inputs.numbers("offset", kept), scale, z)
    if len(kept) and kept.all():
        found = predict_design(fit, request)
    else:
        found = np.full(shape, np.nan)
        if kept.any():
            found[:, kept] = predict_design(fit, request)
    if z is None:
        return found[0, :, 0] if labels is None else found[0]
    columns = index_of(_COLUMNS) if labels is None else every_pair(index_of(_COLUMNS), pd.Index(labels))
    return pd.DataFrame(found.transpose(1, 0, 2).reshape(len(kept), len(columns)), inputs.index, columns, copy=False)


def _encode(fit: Fit, inputs: Inputs, training: bool) -> Encoded:
    offsets = [series for name, series in inputs.vectors.items() if name == "offset"]
    known = ~missing_rows(offsets, len(inputs.index))
    return fit.model.encoder.encode(inputs.source, known, fit.model.n_threads, training)


def _labels(fit: Fit, scale: str) -> list[object] | None:
    """Of the columns, if there is more than one value a row."""
    if fit.family.name == "binomial" or (scale == "linear" and fit.family.k == 1):
        return None
    return fit.model.outcome.classes[1:] if scale == "linear" else fit.model.outcome.listed


def predict_design(fit: Fit, request: Request) -> np.ndarray:
    """Shape (1 or 4, rows, outputs): the estimate, and if asked its standard error and limits."""
    by_class = fit.family.name != "binomial" and request.scale != "linear"
    figures = _by_class(fit, request) if by_class else _from_predictors(fit, request)
    found = figures[0][None] if len(figures) == 1 else np.array(figures)
    return fit.model.outcome.in_own_order(found) if by_class else found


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
    return eta.reshape(design.n_rows, -1)[:, free_classes(fit.family)]


def _from_predictors(fit: Fit, request: Request) -> list[np.ndarray]:
    """Each linear predictor, or a function of it. It is infinite in the rows that separation moves."""
    (design, offset, scale, z), separation, n_threads = request, fit.estimate.separation, fit.model.n_threads
    eta = _linear(fit, design, fit.estimate.theta, offset)
    if separation is not None:
        margins = _linear(fit, design, separation.direction)
        eta = np.where(np.abs(margins) > _LEAST_MARGIN, np.copysign(np.inf, margins), eta)
    estimate, slope = _transform(fit.family.link, scale, eta, n_threads)
    if z is None:
        return [estimate]
    error = np.sqrt(predictor_variances(design, fit.family, fit.covariance.root, n_threads).T)
    limits, _ = _transform(fit.family.link, scale, eta + np.multiply.outer((-z, z), error), n_threads)
    uncertainty = [slope * error, *limits]
    return [estimate, *(uncertainty if separation is None else np.where(np.isinf(eta), np.nan, uncertainty))]


def _transform(link: str, scale: str, eta: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray | float]:
    """The linear predictor on another scale, and the derivative."""
    if scale == "linear":
        return eta, 1.0
    probability, density = distribution(link, eta, n_threads)
    if scale == "probability":
        return probability, density
    if link == "logit":
        return (odds := np.exp(eta)), odds
    odds = probability / scipy.special.ndtr(-eta) if link == "probit" else np.expm1(np.exp(eta))
    return odds, density * (1 + odds) ** 2


def _by_class(fit: Fit, request: Request) -> list[np.ndarray]:
    """Each class's interval is symmetric in the log-odds of that class against the rest."""
    design, offset, scale, z = request
    family, theta, root, n_threads = fit.family, fit.estimate.theta, fit.covariance.root, fit.model.n_threads
    mean = Prediction(design, family, theta, n_threads, offset).probabilities()
    if scale == "probability" and z is None:
        return [mean]
    rest = mean @ (1 - np.eye(family.n_classes))  # 1 - mean would cancel
    estimate = mean if scale == "probability" else mean / rest
    if z is None:
        return [estimate]
    error, (program, _, jacobian, covariance) = np.empty_like(mean), local_model(design, family, theta, root, offset)
    program.add(classes.probability_errors, family.n_classes - 1, jacobian, covariance, by_row(error))
    program.run(n_threads)
    if fit.estimate.separation is not None:  # where doubling the distance matters, the limit is 0 or 1
        further = Prediction(design, family, theta + fit.estimate.separation.direction, n_threads, offset)
        vanishing = further.probabilities() <= mean * (1 - _LEAST_MARGIN)
        error[vanishing | (vanishing.sum(axis=1, keepdims=True) == family.n_classes - 1)] = np.nan
    log_odds, reach = np.log(mean / rest), z * error / (mean * rest)
    if scale == "odds":
        return [estimate, error / rest**2, np.exp(log_odds - reach), np.exp(log_odds + reach)]
    return [estimate, error, scipy.special.expit(log_odds - reach), scipy.special.expit(log_odds + reach)]
