"""Predictions and their intervals, which are found on an unbounded scale and carried back."""

from typing import Any, NamedTuple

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
from fastlogit.statistics.inference.needs import Need
from fastlogit.statistics.inference.probabilities import EventProbability
from fastlogit.statistics.inputs.encoder import Encoded
from fastlogit.statistics.inputs.products import product
from fastlogit.statistics.inputs.reading import Inputs
from fastlogit.statistics.inputs.tables import factorize, missing_rows
from fastlogit.statistics.row_variances import distribution, local_model, predictor_variances

SCALES = ("probability", "odds", "linear")
SET_VECTORS = ("matched", "trials")  # what a row's share of its set depends on
_COLUMNS = ["estimate", "se", "low", "high"]
_LEAST_MARGIN = 1e-3  # a separated row's is at least 20, and any other's is rounding error
_FAR_ALONG = {"logit": 15.0, "probit": 5.0, "cloglog": 15.0}  # predictors beyond which a row is all but certain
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
    if z is not None:
        fit.require(Need.PREDICTION_ERRORS, "An interval for a prediction")
    if scale == "odds":
        fit.require(Need.PROBABILITIES, "scale='odds'")
    is_share = fit.model.design == "matched" and scale == "probability"
    design, kept, *_ = encoded or _encode(fit, inputs, training, SET_VECTORS if is_share else ())
    if design.n_rows and is_share:
        found = _shares(fit, design, inputs, kept)[None, :, None]
    elif design.n_rows:
        if not training and fit.model.design is None:  # groups' effects make up for what aliased terms would add
            _warn_if_blind(fit, design)
        found = predict_design(fit, Request(design, fit.model.offset(inputs, kept), scale, z))
    else:
        found = np.empty((1 if z is None else len(_COLUMNS), 0, len(_labels(fit, scale) or [None])))
    if design.n_rows < len(kept):
        known = found
        found = np.full((len(found), len(kept), found.shape[2]), np.nan)
        found[:, kept] = known
    return labelled(fit, found, scale, inputs.index)


def labelled(fit: Fit, found: np.ndarray, scale: str, index: pd.Index | None) -> np.ndarray | pd.DataFrame:
    """`found` is as `predict_design` gives it. Only intervals need the rows' `index`."""
    labels = _labels(fit, scale)
    n_figures, n_rows, _ = found.shape
    if n_figures == 1:
        return found[0, :, 0] if labels is None else found[0]
    columns = index_of(_COLUMNS) if labels is None else every_pair(index_of(_COLUMNS), pd.Index(labels))
    return pd.DataFrame(found.transpose(1, 0, 2).reshape(n_rows, len(columns)), index, columns, copy=False)


def predict_new(fit: Fit, data: Any, scale: str, z: float | None, **vectors: Any) -> np.ndarray | pd.DataFrame:
    """`vectors` are those that the fit took as arrays."""
    is_share = fit.model.design == "matched" and scale == "probability"
    given = {name: values for name, values in vectors.items() if values is not None}
    needed = ("offset", *SET_VECTORS) if is_share else ("offset", *given)
    return predict_inputs(fit, fit.model.read(data, needed, **given), scale, z, False)


def _encode(fit: Fit, inputs: Inputs, training: bool, also_needed: tuple[str, ...]) -> Encoded:
    needed = [series for name, series in inputs.vectors.items() if name in ("offset", *also_needed)]
    known = fit.model.having_effects(inputs, ~missing_rows(needed, len(inputs.index)), warns=not training)
    return fit.model.encoder.encode(inputs.source, known, fit.model.n_threads, training)


def _shares(fit: Fit, design: Design, inputs: Inputs, kept: np.ndarray) -> np.ndarray:
    """Each row's chance of being the event, if its set has just one."""
    sets, labels = factorize(inputs.values("matched", kept))
    eta = _linear(fit, design, fit.estimate.theta, inputs.numbers("offset", kept))[:, 0]
    highest = np.full(len(labels), -np.inf)
    np.maximum.at(highest, sets, eta)
    odds = np.exp(eta - highest[sets])
    if (trials := inputs.numbers("trials", kept)) is not None:
        odds *= trials
    return odds / np.bincount(sets, odds)[sets]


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


def _at_limits(fit: Fit, request: Request, found: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """A row that separation moves is at one end of the scale, and has no interval.

    Groups' effects move too, so there the predictor, which is already far along, is left as it is.
    """
    if fit.estimate.separation is not None and fit.model.design is None:
        margins = _linear(fit, request.design, fit.estimate.separation.direction)
        if fit.family.has_event:
            # The direction is only the flat part of theta, and among very many separated rows it can point some the
            # wrong way. The whole of theta has taken each of those far to its own side.
            eta = _linear(fit, request.design, fit.estimate.theta, request.offset)
            margins = np.where(np.abs(eta) > _FAR_ALONG[fit.family.link], np.copysign(margins, eta), margins)
        found[:, np.abs(margins) > _LEAST_MARGIN] = np.nan
        found[0, margins < -_LEAST_MARGIN] = lowest
        found[0, margins > _LEAST_MARGIN] = highest
    return found


def _linear_predictors(fit: Fit, request: Request) -> np.ndarray:
    design, offset, _, z = request
    eta = _linear(fit, design, fit.estimate.theta, offset)
    if z is None:
        return _at_limits(fit, request, eta[None], -np.inf, np.inf)
    n_threads = fit.model.n_threads
    error = np.sqrt(fit.covariance.net(lambda root: predictor_variances(design, fit.family, root, n_threads)).T)
    return _at_limits(fit, request, np.array([eta, error, eta - z * error, eta + z * error]), -np.inf, np.inf)


def _event_probability(fit: Fit, request: Request) -> np.ndarray:
    design, offset, _, z = request
    if z is not None and fit.covariance.negative_root is not None:  # the single pass takes one root
        linear = _linear_predictors(fit, request)
        found, density = distribution(fit.family.link, linear, fit.model.n_threads)
        found[1] = density[0] * linear[1]
        return _at_limits(fit, request, found, 0, 1)
    prediction = Prediction(design, fit.family, fit.estimate.theta, fit.model.n_threads, offset)
    found = prediction.find(EventProbability.of(fit, z))
    return _at_limits(fit, request, found, 0, 1)


def _odds(fit: Fit, linear: np.ndarray) -> np.ndarray:
    """A binomial model's figures, from those of its linear predictor."""
    link = fit.family.link
    eta = linear[0]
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
    family = fit.family
    theta = fit.estimate.theta
    n_threads = fit.model.n_threads
    mean = Prediction(design, family, theta, n_threads, offset).probabilities()
    if scale == "probability" and z is None:
        return mean[None]
    rest = mean @ (1 - np.eye(family.n_classes))  # 1 - mean would cancel
    estimate = mean if scale == "probability" else mean / rest
    if z is None:
        return estimate[None]

    def variances(root: np.ndarray) -> np.ndarray:
        errors = np.empty_like(mean)
        program, _, jacobian, covariance = local_model(design, family, theta, root, offset)
        program.add(classes.probability_errors, family.n_classes - 1, jacobian, covariance, by_row(errors))
        program.run(n_threads)
        return np.square(errors, out=errors)

    error = np.sqrt(fit.covariance.net(variances))
    if fit.estimate.separation is not None:  # where doubling the distance matters, the limit is 0 or 1
        further = Prediction(design, family, theta + fit.estimate.separation.direction, n_threads, offset)
        vanishing = further.probabilities() <= mean * (1 - _LEAST_MARGIN)
        error[vanishing | (vanishing.sum(axis=1, keepdims=True) == family.n_classes - 1)] = np.nan
    log_odds = np.log(mean / rest)
    reach = z * error / (mean * rest)
    if scale == "odds":
        return np.array([estimate, error / rest**2, np.exp(log_odds - reach), np.exp(log_odds + reach)])
    return np.array([estimate, error, scipy.special.expit(log_odds - reach), scipy.special.expit(log_odds + reach)])
