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
from fastlogit.statistics.fitting.local import distribution, local_model, variances
from fastlogit.statistics.inference.fit import Fit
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
    shape = (len(kept), 1 if z is None else len(_COLUMNS), 1 if labels is None else len(labels))
    found = np.empty((0, *shape[1:]))
    if kept.any():
        if not training:
            _warn_if_blind(fit, encoded.design)
        found = predict_design(fit, Request(encoded.design, inputs.numbers("offset", kept), scale, z))
    if not kept.all():
        found, known_part = np.full(shape, np.nan), found
        found[kept] = known_part
    if z is None:
        return found[:, 0, 0] if labels is None else found[:, 0]
    columns = _COLUMNS if labels is None else pd.MultiIndex.from_product([_COLUMNS, labels])
    return pd.DataFrame(found.reshape(len(kept), len(columns)), inputs.index, columns)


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
    """Shape (rows, 1 or 4, outputs): the estimate, and if asked its standard error and limits."""
    if _labels(fit, request.scale) is None:
        return _stacked(_one_predictor(fit, request))[:, :, None]
    if request.scale == "linear":
        return _stacked(_log_odds(fit, request))
    return _stacked(_by_class(fit, request))[:, :, fit.model.outcome.own_order]


def _stacked(columns: list[np.ndarray]) -> np.ndarray:
    return columns[0][:, None] if len(columns) == 1 else np.stack(columns, axis=1)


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


def _margins(fit: Fit, design: Design, direction: np.ndarray) -> np.ndarray:
    margins = Prediction(design, fit.family, direction, fit.model.n_threads).linear()
    return np.where(np.abs(margins) > _LEAST_MARGIN, margins, 0)


def _linear(fit: Fit, request: Request) -> np.ndarray:
    """Infinite in the rows that separation moves."""
    eta = Prediction(request.design, fit.family, fit.estimate.theta, fit.model.n_threads, request.offset).linear()
    if fit.estimate.separation is None:
        return eta
    margins = _margins(fit, request.design, fit.estimate.separation.direction)
    return np.where(margins, np.copysign(np.inf, margins), eta)


def _one_predictor(fit: Fit, request: Request) -> list[np.ndarray]:
    eta, n_threads = _linear(fit, request), fit.model.n_threads
    estimate, slope = _transform(fit.family.link, request.scale, eta, n_threads)
    if request.z is None:
        return [estimate]
    root = fit.covariance.root
    if fit.family.name == "ordinal":  # its linear predictor has no intercept
        root = np.vstack([root[: -fit.family.n_intercepts], np.zeros(root.shape[1])])
    finite, error = np.isfinite(eta), np.sqrt(variances(request.design, root, n_threads))
    limits = [
        _transform(fit.family.link, request.scale, eta + z * error, n_threads)[0] for z in (-request.z, request.z)
    ]
    return [estimate, *(np.where(finite, column, np.nan) for column in (slope * error, *limits))]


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


def _log_odds(fit: Fit, request: Request) -> list[np.ndarray]:
    """Of each class of a multinomial model against the reference."""
    eta = _linear(fit, request)[:, 1:]
    if request.z is None:
        return [eta]
    by_class = fit.covariance.root.reshape(request.design.n_columns + 1, fit.family.k, -1).transpose(1, 0, 2)
    error = np.sqrt(np.column_stack([variances(request.design, root, fit.model.n_threads) for root in by_class[1:]]))
    error[np.isinf(eta)] = np.nan
    return [eta, error, eta - request.z * error, eta + request.z * error]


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
    back = scipy.special.expit if scale == "probability" else np.exp
    return [
        estimate,
        error if scale == "probability" else error / rest**2,
        back(log_odds - reach),
        back(log_odds + reach),
    ]
