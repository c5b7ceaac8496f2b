"""Efron's bootstrap estimate of optimism (Harrell, Lee and Mark, 1996).

A model scores better on the rows that it was fitted to than on new ones. So it is fitted again to each of many
resamples, and scored both on the resample and on the original rows, which stand in for the population. The mean gap
is the optimism, and is taken off the model's apparent score.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.exceptions import ConvergenceWarning, SeparationWarning, warn, without_warnings
from fastlogit.kernels.program import Program, by_row
from fastlogit.kernels.scoring import areas_and_errors
from fastlogit.objective.predictor import Prediction
from fastlogit.objective.response import Response
from fastlogit.optimize.records import Status
from fastlogit.solving.many import solve_many
from fastlogit.statistics.fitting.estimate import estimate
from fastlogit.statistics.inference.fit import Fit, critical_value
from fastlogit.statistics.inputs.products import product
from fastlogit.statistics.inputs.shard import Details
from fastlogit.statistics.reports.evaluation import predicted
from fastlogit.statistics.reports.recalibration import log_odds_of, many_slopes
from fastlogit.statistics.row_variances import distribution

_SCORES = ["auc", "brier", "calibration_slope"]
_RANGES = [(0, 1), (0, np.inf), (-np.inf, np.inf)]
_SLOPE = _SCORES.index("calibration_slope")
# Resamples are fitted and scored some at a time. These are numbers of rows times resamples.
_USUAL_VALUES = 2**20
_MOST_VALUES = 2**23
_WORTH_SHARING = 8  # resamples, which all start from one fit


class _Sample(NamedTuple):
    """The training rows, each with one class, and the units that are drawn."""

    design: Design  # without aliased columns
    offset: np.ndarray | None
    y: np.ndarray
    weights: np.ndarray  # of a row, each time that its unit is drawn
    units: np.ndarray | None  # each row's, unless the rows are the units
    copies: np.ndarray  # of each unit in the data

    def weighted(self, draws: np.ndarray) -> np.ndarray:
        """The rows' weights, given the times that each unit is drawn along the last axis."""
        return self.weights * (draws if self.units is None else draws.take(self.units, axis=-1))


def validate(fit: Fit, n: int, seed: Any, alpha: float) -> pd.DataFrame:
    critical_value(alpha)
    if not (isinstance(n, int | np.integer) and n >= 2):
        raise ValueError(f"n is the number of resamples, so it must be a whole number from 2 up; got {n!r}.")
    if fit.covariance.n_ways > 1:
        raise ValueError("validate() resamples whole clusters, so they cannot cross. Fit with one way of clustering.")
    sample, own_theta = _sample_of(fit)
    original = sample.weighted(sample.copies)
    apparent = _scores(fit, sample, own_theta[None], original[None])[0, 0]
    gaps = []
    statuses = []
    for draws in _draws(sample.copies, int(n), np.random.default_rng(seed), len(sample.y)):
        weights = sample.weighted(draws)
        thetas, status = _refit(fit, sample, weights)
        statuses += status.tolist()
        usable = (status == Status.CONVERGED) | (status == Status.SEPARATED)
        usable &= np.isfinite(thetas).all(axis=1)
        if usable.any():
            on_own, on_original = _scores(fit, sample, thetas[usable], weights[usable], original)
            gap = on_own - on_original
            gap[status[usable] == Status.SEPARATED, _SLOPE] = np.nan  # its log-odds are infinite
            gaps.append(gap)
    _warn_of_lost(statuses, sum(map(len, gaps)))
    if fit.estimate.separation is not None:
        apparent[_SLOPE] = np.nan
    return _table(apparent, np.vstack([np.empty((0, len(_SCORES))), *gaps]), alpha)


def _sample_of(fit: Fit) -> tuple[_Sample, np.ndarray]:
    """Also the fit's theta for its columns. The units are the clusters, or else the single trials."""
    shard = fit.shard
    cases = predicted(fit, shard).cases()
    is_estimated = np.zeros(shard.n_columns, bool)
    is_estimated[: len(fit.column_places)] = ~np.isnan(fit.values[fit.column_places]).all(axis=1)
    design = shard.design if is_estimated.all() else shard.design.select(is_estimated, shard.n_threads)
    offset = shard.response.offset
    if cases.rows is not None:
        design = design.take(cases.rows, shard.n_threads)
        offset = None if offset is None else offset[cases.rows]
    if cases.clusters is not None:
        sample = _Sample(design, offset, cases.y, cases.weights, cases.clusters, np.ones(cases.clusters.max() + 1))
    elif fit.model.outcome.fractional and cases.rows is not None:  # a share's two parts are one observation
        sample = _Sample(design, offset, cases.y, cases.weights / shard.counts[cases.rows], cases.rows, shard.counts)
    else:
        sample = _Sample(design, offset, cases.y, cases.weights / cases.counts, None, cases.counts.round())
    coef, intercepts = fit.family.split(fit.estimate.theta)
    return sample, np.append(coef[is_estimated], intercepts)


def _draws(copies: np.ndarray, n: int, rng: np.random.Generator, n_rows: int) -> Iterator[np.ndarray]:
    """The times that each unit is drawn, for some resamples at a time."""
    total = int(copies.sum())

    def draw() -> np.ndarray:
        if total == len(copies):  # the same distribution, many times faster
            return np.bincount(rng.integers(total, size=total), minlength=total)
        return rng.multinomial(total, copies / total)

    step = max(_USUAL_VALUES // n_rows, min(_WORTH_SHARING, _MOST_VALUES // n_rows), 1)
    for first in range(0, n, step):
        yield np.array([draw() for _ in range(min(step, n - first))])


def _refit(fit: Fit, sample: _Sample, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A theta and a status for each row of `weights`."""
    family = fit.family
    intercept = fit.model.encoder.intercept
    n_threads = fit.model.n_threads
    if fit.firth:
        responses = (Response.unchecked(family, sample.y, own, sample.offset, n_threads) for own in weights)
        each_rows = (fit.shard.made_of(sample.design, response, Details()) for response in responses)
        fits = [estimate(rows, np.arange(rows.n_columns), intercept, firth=True) for rows in each_rows]
        statuses = [Status.CONVERGED if each.converged else Status.FAILED for each in fits]
        return np.array([each.theta for each in fits]), np.array(statuses, object)
    model: dict[str, Any] = {
        "family": family.name,
        "link": family.link,
        "offset": sample.offset,
        "fit_intercept": intercept,
    }
    with without_warnings():  # the statuses of all the resamples are reported together
        found = solve_many(sample.design, sample.y, weights=weights.T, n_jobs=n_threads, **model)
    by_column = np.moveaxis(found.coef, -1, 1).reshape(len(weights), -1)
    return np.column_stack([by_column, found.intercept]), found.status


def _predictions(fit: Fit, sample: _Sample, thetas: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For the event, or for each class: its label, and its probabilities and log-odds with a row for each theta."""
    family = fit.family
    n_threads = fit.model.n_threads
    if family.has_event and family.link == "logit":  # one product serves every fit
        log_odds = np.add(product(sample.design, thetas[:, :-1].T, n_threads).T, thetas[:, -1:], order="C")
        if sample.offset is not None:
            log_odds += sample.offset
        yield 1, distribution("logit", log_odds, n_threads)[0], log_odds
        return
    each = [Prediction(sample.design, family, theta, n_threads, sample.offset).probabilities() for theta in thetas]
    probabilities = np.array(each)
    for label in [1] if family.n_classes == 2 else range(family.n_classes):
        yield label, np.ascontiguousarray(probabilities[:, :, label]), log_odds_of(probabilities, label)


def _scores(
    fit: Fit, sample: _Sample, thetas: np.ndarray, own: np.ndarray, original: np.ndarray | None = None
) -> np.ndarray:
    """Shape (1 or 2, fits, scores): with each fit's `own` weights, and with the `original` ones. As in `evaluate`."""
    weightings = [own] if original is None else [own, np.tile(original, (len(own), 1))]
    by_class = []
    for label, chances, log_odds in _predictions(fit, sample, thetas):
        y = (sample.y == label).astype(np.float64)
        orders = chances.argsort(axis=1)
        found = np.empty((len(weightings), len(own), len(_SCORES)))
        for scores, weights in zip(found, weightings):
            scores[:, :_SLOPE] = _areas_and_errors(orders, chances, y, weights, fit.model.n_threads)
            # On the rows that it was fitted to, a logistic model's likelihood equations say that the slope is 1.
            is_one = weights is own and _is_plain_logistic(fit)
            scores[:, _SLOPE] = 1 if is_one else many_slopes(log_odds, y, weights, fit.model.n_threads)
        found[:, np.ptp(log_odds, axis=1) == 0, _SLOPE] = np.nan
        by_class.append(found)
    return np.mean(by_class, axis=0) * (1, len(by_class), 1)  # the Brier score is a sum over the classes


def _areas_and_errors(
    orders: np.ndarray, chances: np.ndarray, y: np.ndarray, weights: np.ndarray, n_threads: int
) -> np.ndarray:
    out = np.empty((len(chances), 2))
    program = Program(len(chances), 4.0 * len(y), block_rows=1)
    program.add(areas_and_errors, len(y), by_row(orders), by_row(chances), y, by_row(weights), by_row(out))
    program.run(n_threads)
    return out


def _is_plain_logistic(fit: Fit) -> bool:
    is_logistic = fit.family.n_classes == 2 and fit.family.link == "logit" and fit.model.encoder.intercept
    return is_logistic and not fit.firth and not fit.rows.has_offset


def _warn_of_lost(statuses: list[Status], n_used: int) -> None:
    if n_separated := statuses.count(Status.SEPARATED):
        warn(
            f"{n_separated:,} of the {len(statuses):,} resamples are separated, so they are left out of the "
            "calibration slope, which may look better than it is. Merge rare levels, or pass firth=True.",
            SeparationWarning,
        )
    if n_failed := len(statuses) - n_used:
        warn(
            f"{n_failed:,} of the {len(statuses):,} resamples could not be fitted, and are left out.",
            ConvergenceWarning,
        )


def _table(apparent: np.ndarray, gaps: np.ndarray, alpha: float) -> pd.DataFrame:
    """The true score is the apparent one less a gap, so the gaps' spread gives the basic bootstrap interval."""
    rows = []
    for score, own, (lowest, highest) in zip(apparent, gaps.T, _RANGES):
        known = own[~np.isnan(own)]
        if len(known) < 2:
            rows.append([np.nan] * 4 + [score, np.nan])
            continue
        optimism = known.mean()
        limits = score - np.quantile(known, [1 - alpha / 2, alpha / 2])
        corrected, low, high = np.clip([score - optimism, *limits], lowest, highest)
        rows.append([corrected, known.std(ddof=1), low, high, score, optimism])
    return pd.DataFrame(rows, _SCORES, ["estimate", "se", "low", "high", "apparent", "optimism"])
