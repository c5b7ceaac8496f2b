"""The delta method: standard errors for functions of the parameters, and NaN where the data cannot give one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.frames import frame_of

_BLIND_SHARE = 1e-8  # of a figure's change along a direction that the data do see


class Figures(NamedTuple):
    """Some functions of theta. The last axis of `values` is the output: the event, or each class."""

    values: np.ndarray
    gradients: np.ndarray  # with one more axis, for theta


def estimates_and_errors(fit: Fit, figures: Figures) -> tuple[np.ndarray, np.ndarray]:
    """Both are NaN for a figure that differs between fits which agree on every training row, as in an empty cell."""
    estimates = figures.values.copy()
    errors = fit.covariance.errors(figures.gradients)
    if len(fit.estimate.aliased):
        total_weight = fit.rows.weights.class_totals.sum()
        seen = np.linalg.norm(figures.gradients @ fit.estimate.information.root, axis=-1) * np.sqrt(total_weight)
        unseen = np.abs(figures.gradients @ fit.estimate.blind).max(axis=(-2, -1))
        undetermined = unseen > _BLIND_SHARE * seen.max(axis=-1)
        estimates[undetermined] = np.nan
        errors[undetermined] = np.nan
    return estimates, errors


def errors_of_changes(fit: Fit, changes: Figures, columns: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """As `estimates_and_errors`, for changes along the first axis that each come from some of the design's `columns`.

    An aliased term has no effect of its own. That of a separated one has a limit, but no standard error; nor has that
    of a cluster's own dummy.
    """
    estimates, errors = estimates_and_errors(fit, changes)
    if fit.finite.all() and not fit.covariance.n_unseen:
        return estimates, errors
    has_no_error = np.isinf(fit.values) | fit.covariance.unknown_parameters
    for number, own in enumerate(columns):
        places = fit.column_places[own]
        if len(own) and np.isnan(fit.values[places]).all():
            estimates[number] = np.nan
            errors[number] = np.nan
        elif has_no_error[places].any():
            errors[number] = np.nan
    return estimates, errors


def wald_table(fit: Fit, estimates: np.ndarray, errors: np.ndarray, z: float, index: pd.Index) -> pd.DataFrame:
    """Intervals that reach `z` standard errors to each side, and the tests of zero."""
    with np.errstate(all="ignore"):  # a robust error may be zero
        p_values = fit.two_sided(estimates / errors)
    limits = {"low": estimates - z * errors, "high": estimates + z * errors}
    return frame_of({"estimate": estimates, "se": errors, **limits, "p_value": p_values}, index)
