"""The rows that move an estimate. Suspects are found cheaply, and then the model is fitted again without them."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogit.statistics.inference.covariance import lengths
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.influence import influence
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.model import Training
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.inputs.variables import is_measured, values_of
from fastlogit.statistics.reports.binning import thinned

_LEAST_MOVE = 1.0  # in standard errors, as with the DFBETAS of Belsley, Kuh and Welsch (1980)
_SURPRISE = 2.58  # standard deviations of the move itself, which is the 1% level
_MOST_WIDENING = 3  # of a standard error, when far values are left out
_MIDDLE = 0.1, 0.9  # the quantiles between which most of a variable's values lie
_GAP = 3  # times the width of that middle
_MOST_REFITS = 5  # for each kind of suspect
_COLUMNS_A_READ = 64


class Suspects(NamedTuple):
    rows: np.ndarray  # among those used
    variable: str | None = None  # in which they lie far from the others,
    values: np.ndarray | None = None  # with these values


class Move(NamedTuple):
    suspects: Suspects
    places: np.ndarray  # of the coefficients that move, the furthest first
    without: Fit


def moves(fit: Fit) -> list[Move]:
    """Far values are tried together, since each hides the others. Single rows are picked by Cook's distance."""
    found: list[Move] = []
    tried: set[frozenset[int]] = set()
    for suspects in [*_far_values(fit)[:_MOST_REFITS], *_single_rows(fit)]:
        rows = frozenset(suspects.rows.tolist())
        is_named = any(rows.issubset(move.suspects.rows.tolist()) for move in found)
        if rows not in tried and not is_named and (without := without_rows(fit, suspects.rows)) is not None:
            tried.add(rows)
            if len(places := _moved(fit, without, is_far=suspects.variable is not None)):
                found.append(Move(suspects, places, without))
    return found


def without_rows(fit: Fit, rows: np.ndarray) -> Fit | None:
    """With the same columns. None if the rest cannot be fitted, as when they have one class."""
    offered = fit.shard.encoded.kept.copy()
    offered[np.flatnonzero(offered)[rows]] = False
    training = Training(fit.model, fit.in_memory.inputs, offered)
    try:
        if not training.rows.weights.class_totals.all():
            return None
        fewer = dataclasses.replace(fit, training=training, totals=training.totals)
        return fewer.with_columns(np.arange(len(fit.model.encoder.names)))
    except ValueError:
        return None


def _moved(fit: Fit, without: Fit, is_far: bool) -> np.ndarray:
    """Leaving out rows adds to an estimate's variance, and by that much it may move by chance (Hausman, 1978).

    A row among others must move it further, or every row of a small table of counts would be named.
    """
    places = fit.column_places.ravel()
    before, after = (lengths(each.estimate.information.root[places]) * fit.weight_scale**0.5 for each in (fit, without))
    change = np.abs(without.values - fit.values)[places]
    distance = change / np.fmax(after, without.errors[places])
    if is_far:
        has_moved = (distance > _LEAST_MOVE) | (after > _MOST_WIDENING * before)
    else:
        has_moved = (distance > _LEAST_MOVE) & (change**2 > _SURPRISE**2 * (after**2 - before**2))
    has_moved &= np.isfinite(change)
    return places[has_moved][np.argsort(-distance[has_moved], kind="stable")]


def _single_rows(fit: Fit) -> list[Suspects]:
    """To first order, the parameters times Cook's distance bound the square of any estimate's move in its errors."""
    squares = np.nan_to_num(influence(fit)["cooks"].to_numpy() * fit.n_parameters, nan=0)
    rows = np.flatnonzero(squares > _LEAST_MOVE**2 / 2)
    return [Suspects(rows[[place]]) for place in np.argsort(-squares[rows], kind="stable")[:_MOST_REFITS]]


def _far_values(fit: Fit) -> list[Suspects]:
    """The furthest first."""
    found = []
    for name in _candidates(fit):
        values = values_of(fit.model.encoder, fit.shard, name).to_numpy(np.float64, na_value=np.nan)
        low, high = np.nanquantile(values[thinned(len(values))], _MIDDLE, method="nearest")
        if not _has_long_tail(np.nanmin(values), low, high, np.nanmax(values)):
            continue
        above, gap_above = _beyond_gap(values, low, high)
        below, gap_below = _beyond_gap(-values, -high, -low)
        if len(rows := np.flatnonzero(above | below)):
            found.append((max(gap_above, gap_below), Suspects(rows, name, values[rows])))
    return [suspects for _, suspects in sorted(found, key=lambda pair: -pair[0])]


def _candidates(fit: Fit) -> Iterator[str]:
    """The variables that may have far values. Reading a matrix's column takes a pass, so a sample screens those."""
    encoder = fit.model.encoder
    shard = fit.shard
    if isinstance(encoder, FormulaEncoder):
        yield from (name for name in encoder.variables if is_measured(encoder, shard.encoded.variables, name))
        return
    rows = thinned(shard.n_rows)
    sample = shard.design if isinstance(rows, slice) else shard.design.take(rows, shard.n_threads)
    lowest, highest = shard.ranges
    for first in range(0, shard.n_columns, _COLUMNS_A_READ):
        columns = list(range(first, min(first + _COLUMNS_A_READ, shard.n_columns)))
        low, high = np.quantile(columns_of(sample, columns, shard.n_threads), _MIDDLE, axis=0, method="nearest")
        is_long = _has_long_tail(lowest[columns], low, high, highest[columns])
        yield from (encoder.names[first + each] for each in np.flatnonzero(is_long))


def _has_long_tail(lowest: Any, low: Any, high: Any, highest: Any) -> Any:
    """`low` and `high` are the ends of the middle. A number that is mostly one value has no scale to judge by."""
    return (high > low) & (np.maximum(highest - high, low - lowest) > _GAP * (high - low))


def _beyond_gap(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, float]:
    """The highest values, if a gap wider than the spread of the rest parts them off, as it does a code such as 999.

    Also the width of the gap, in units of that spread.
    """
    tail = np.unique(values[values >= high])
    spreads = np.maximum(tail[:-1] - low, _GAP * (high - low))
    widths = np.diff(tail) / spreads
    if not (widths > 1).any():
        return np.zeros(len(values), bool), 0.0
    first = np.argmax(widths > 1)
    return values > tail[first], float(widths[first])
