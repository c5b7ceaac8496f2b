"""The average predicted probability along one variable, with its band and the data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fastlogit.plot.grid import Grid, combinations, grid_for
from fastlogit.plot.rates import draw_rates, probability_label, shown_classes
from fastlogit.plot.style import add_legend, axes_or_new, literal, side_by_side
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.inference.averages import Choices, averages, read_choices, with_intervals
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.needs import Need
from fastlogit.statistics.inputs.encoder import MAX_PARAMETERS
from fastlogit.statistics.inputs.variables import labelling_factor, values_of, variable_names
from fastlogit.statistics.reports.binning import group_by_value, share_of, summarise
from fastlogit.statistics.result import Result, fit_of

_MOST_DOTS = 500
_NUDGE = 0.04  # of a number's axis, in place of the room between two levels
_FEW_VALUES = 10  # a number with no more is matched exactly, as a level is


class _Curve(NamedTuple):
    name: str
    figures: np.ndarray  # the estimates and their limits: shape (3, points)
    label: int  # the class
    rows: np.ndarray  # a mask of the training rows to draw beside it


@engine_context(MAX_PARAMETERS)
def effect(
    result: Result,
    variable: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The probability as one variable varies, averaged over the training rows, with its band and the data.

    The curve is that of `Result.average_predictions`. The data are not adjusted for the other variables. Beside a
    single curve they are drawn row by row, up to 500 rows, and otherwise as rates in groups.

    Parameters
    ----------
    result : Result
        What `regress` returned.
    variable : str, optional
        By default, the model's first.
    at : dict, optional
        Values for other variables. A list gives a curve for each of its values. Each curve is drawn with the
        rows that have its values or, for a continuous number, are nearer to its value than to the others.
    alpha : float, default 0.05
        One less the level of the intervals: 0.05 gives 95%.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastlogit import plot, regress
    >>> doses = {"dose": [1, 2, 3, 4], "cured": [2, 4, 5, 8], "patients": [10, 10, 10, 10]}
    >>> result = regress("cured ~ dose", doses, trials="patients")
    >>> plot.effect(result, "dose").get_xlabel()
    'dose'
    """
    fit = fit_of(result, for_inference=True)
    fit.require(Need.PROBABILITIES, "plot.effect")
    z = fit.critical_value(alpha)
    fit.check_rows_unchanged()
    grid = grid_for(fit, variable)
    curves = _curves(fit, grid, read_choices(fit.model.encoder, at, apart_from=grid.variable), z)
    ax = axes_or_new(ax)
    is_alone = len(curves) == 1
    # At each level, a curve's mark and then its data. Along a number only the data are moved, and only just.
    offsets = side_by_side(2 * len(curves), 0.3 if is_alone else 0.8).reshape(-1, 2)
    handles = [_draw_model(ax, grid, curve, f"C{number}", offsets[number, 0]) for number, curve in enumerate(curves)]
    for number, curve in enumerate(curves):
        color = "0.3" if is_alone else f"C{number}"
        observed = _draw_data(ax, fit, grid, curve, z, color, offsets[number, 1], is_alone)
    grid.label_axis(ax)
    ax.set_ylabel(f"Probability of {literal(probability_label(fit))}")
    if is_alone:
        band = f", with {100 * (1 - alpha):g}% interval" * fit.offers(Need.PREDICTION_ERRORS)
        entries = [(handles[0], f"model{band}"), (observed, "data, unadjusted")]
        add_legend(ax, [entry for entry in entries if entry[0] is not None], curves[0].name or None)
    else:
        add_legend(ax, zip(handles, (curve.name for curve in curves)), "Circles are the observed rates")
    return ax


def _curves(fit: Fit, grid: Grid, choices: Choices, z: float) -> list[_Curve]:
    """One for each combination of the values in `at`, or for each class."""
    settings = combinations(choices)
    labels = shown_classes(fit)
    if len(settings) > 1 and len(labels) > 1:
        raise ValueError("With a curve for each class, at takes one value a variable. Draw the others on other axes.")
    found = with_intervals(fit, averages(fit, {**choices, grid.variable: grid.values}, []), z)
    figures = np.array([found["estimate"], found["low"], found["high"]]).reshape(3, len(settings), -1, len(labels))
    if not fit.offers(Need.PREDICTION_ERRORS):  # absorbed effects have no standard errors
        figures[1:] = np.nan
    curves = []
    for number, (name, setting) in enumerate(settings.items()):
        rows = grid.known.copy()
        for other, value in setting.items():
            rows &= _rows_like(fit, other, value, choices[other])
        for place, label in enumerate(labels):
            own_name = name if len(labels) == 1 else str(fit.model.outcome.classes[label])
            curves.append(_Curve(own_name, figures[:, number, :, place], label, rows))
    return curves


def _rows_like(fit: Fit, name: str, value: Any, choices: list[Any]) -> np.ndarray:
    """The training rows that have this value or, if it is continuous, are nearest to it among the choices."""
    encoder = fit.model.encoder
    factor = labelling_factor(encoder, name)
    if factor is not None:
        return fit.shard.encoded.values[factor.name][0] == factor.levels.index(value)
    if name in variable_names(encoder):
        series = values_of(encoder, fit.shard, name)
    else:
        series = pd.Series(fit.shard.encoded.values[name][0], copy=False)
    is_equal = (series == value).to_numpy(bool, na_value=False)
    if series.dtype.kind not in "iuf" or (is_equal.any() and series.nunique() <= _FEW_VALUES):
        return is_equal
    ascending = np.sort(choices)
    numbers = series.to_numpy(np.float64, na_value=np.nan)
    nearest = ascending[np.searchsorted((ascending[1:] + ascending[:-1]) / 2, numbers)]
    return (nearest == value) & ~np.isnan(numbers)


def _draw_model(ax: Axes, grid: Grid, curve: _Curve, color: str, offset: float) -> object:
    estimate, low, high = curve.figures
    if grid.has_levels:
        ax.vlines(grid.positions + offset, low, high, color=color, linewidth=5, alpha=0.3)
        return ax.plot(grid.positions + offset, estimate, "s", color=color, markersize=5)[0]
    ax.fill_between(grid.positions, low, high, color=color, alpha=0.2, linewidth=0)
    return ax.plot(grid.positions, estimate, color=color, linewidth=2)[0]


def _draw_data(
    ax: Axes, fit: Fit, grid: Grid, curve: _Curve, z: float, color: str, offset: float, is_alone: bool
) -> object:
    shard = fit.shard
    x = grid.observed[curve.rows[grid.known]]
    if not len(x):
        return None
    shares = share_of(shard.response.y[curve.rows], curve.label, fit.family.n_classes)
    weights = shard.row_weights[curve.rows]
    if is_alone and not grid.has_levels and len(x) <= _MOST_DOTS:
        sizes = 22 * np.sqrt(weights / weights.mean())
        return ax.scatter(x, shares, sizes, color, alpha=np.clip(60 / len(x), 0.2, 0.8), linewidths=0)
    counts = shard.counts[curve.rows]
    n_bins = int(np.clip(counts.sum() ** (1 / 3), 3, 30 if is_alone else 8))
    groups = x if grid.has_levels else group_by_value(x, weights, n_bins)
    bins = summarise(groups, x, shares, weights, counts)
    if grid.has_levels:
        bins = bins._replace(position=bins.position + offset)
    elif not is_alone:
        bins = bins._replace(position=grid.nudged(bins.position, _NUDGE * offset))
    return draw_rates(ax, bins, z, color, filled=False)
