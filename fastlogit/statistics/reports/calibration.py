"""Hosmer and Lemeshow's test, for one class against the rest."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.special

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.reports.binning import Bins, group_by_value, summarise
from fastlogit.statistics.reports.evaluation import Predicted

_MOST_GROUPS = 10
_LEAST_EXPECTED = 2  # of each outcome in a group. With fewer, a single surprising row looks like a poor model
_VISIBLE_GAP = 0.05  # times p (1 - p). With many rows, a departure can be certain and yet not matter


class Calibration(NamedTuple):
    """The test, and the group that fits worst."""

    p_value: float  # NaN if there are too few cases to form groups
    is_visible: bool
    expected: float
    observed: float


def calibration_test(fit: Fit, found: Predicted, label: int) -> Calibration:
    chance = found.probabilities[:, label]
    shares = found.share_of(label)
    counts = fit.shard.counts
    groups = np.unique(group_by_value(chance, found.weights, _MOST_GROUPS), return_inverse=True)[1]
    groups = _merge_small(summarise(groups, chance, shares, found.weights, counts))[groups]
    bins = summarise(groups, chance, shares, found.weights, counts)
    if len(bins.rate) < 2:
        return Calibration(np.nan, False, bins.position[0], bins.rate[0])
    gaps = bins.rate - bins.position
    spread = np.maximum(bins.position * (1 - bins.position), 1e-12)
    variances = spread / bins.size
    variance_df = np.inf
    if fit.covariance.robust:
        residuals = found.weights * (shares - chance - gaps[groups])
        robust, variance_df = _robust_variances(fit, groups, residuals)
        variances = np.maximum(variances, robust / bins.weight**2)
    squares = gaps**2 / variances
    p_value = _p_value(fit, squares.sum(), len(gaps), variance_df)
    worst = squares.argmax()
    is_visible = abs(gaps[worst]) > _VISIBLE_GAP * spread[worst]
    return Calibration(p_value, is_visible, bins.position[worst], bins.rate[worst])


def _merge_small(bins: Bins) -> np.ndarray:
    """A new number for each group, such that each new one expects enough of both outcomes."""
    numbers = np.empty(len(bins.size), int)
    number = 0
    expected = np.zeros(2)
    for place, (size, chance) in enumerate(zip(bins.size, bins.position)):
        numbers[place] = number
        expected += size * chance, size * (1 - chance)
        if expected.min() >= _LEAST_EXPECTED:
            number += 1
            expected[:] = 0
    return np.minimum(numbers, max(number - 1, 0))  # what is left over joins the last full group


def _robust_variances(fit: Fit, groups: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, float]:
    """Of each group's sum of residuals. Also the number of clusters that a variance rests on, on average."""
    frequencies, _, clusters = fit.shard.details
    if clusters is None:
        return np.bincount(groups, residuals**2 if frequencies is None else residuals**2 / frequencies), np.inf
    sums = scipy.sparse.csr_array((residuals, (groups, clusters)))
    n_clusters = np.diff(sums.indptr)
    return sums.power(2).sum(axis=1) * n_clusters / np.maximum(n_clusters - 1, 1), float(n_clusters.mean())


def _p_value(fit: Fit, statistic: float, n_groups: int, variance_df: float) -> float:
    """A binomial fit matches the groups' mean and trend, which takes two degrees of freedom (Hosmer and Lemeshow).

    With more classes it need not match one class's trend, and with no intercept not even its mean.
    """
    n_matched = 2 if fit.family.n_classes == 2 else 1
    df = max(n_groups - n_matched * fit.model.encoder.intercept, 1)
    if np.isinf(variance_df):
        return float(scipy.special.chdtrc(df, statistic))
    return float(scipy.special.fdtrc(df, variance_df, statistic / df))
