"""The predicted probability along one variable, with its band and the data."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter
from pandas.api.types import is_list_like

from fastlogit.plot.rates import draw_rates, probability_label, shown_classes
from fastlogit.plot.style import add_legend, axes_or_new, literal
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.inference.fit import Fit, critical_value
from fastlogit.statistics.inference.prediction import Request, predict_design
from fastlogit.statistics.inputs.encoder import MAX_PARAMETERS
from fastlogit.statistics.inputs.sweep import Sweep, sweep
from fastlogit.statistics.reports.binning import group_by_value, share_of, summarise
from fastlogit.statistics.result import Result, fit_of

_MOST_DOTS, _MOST_LEVEL_LABELS, _MOST_CURVES = 500, 40, 10


@engine_context(MAX_PARAMETERS)
def effect(
    result: Result, variable: str | None = None, *, at: Mapping[str, Any] | None = None, alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """The probability as one variable varies, with its band and the data.

    The other terms are held at their averages, and a variable that interacts with this one at its mean or its
    commonest level. The data are not adjusted for any of that: they are drawn row by row up to 500 rows, and beyond
    that as rates in groups.

    Parameters
    ----------
    result : Result
        What `regress` returned.
    variable : str, optional
        By default, the model's first.
    at : dict, optional
        Values for other variables. A list gives a curve for each of its values.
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
    fit, z = fit_of(result), critical_value(alpha)
    settings, labels = _settings(at or {}), shown_classes(fit)
    if len(settings) > 1 and len(labels) > 1:
        raise ValueError("With a curve for each class, at takes one value a variable. Draw the others on other axes.")
    fit.check_rows_unchanged()
    finite = fit.finite[fit.column_places].all(axis=1)
    sweeps = [sweep(fit.model.encoder, fit.shard, variable, setting, finite) for setting in settings.values()]
    along, ax, handles = sweeps[0], axes_or_new(ax), list[object]()
    if along.logarithmic:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    for number, each in enumerate(sweeps):
        beside = 0.4 * (number + 1 - len(sweeps)) / max(len(sweeps), 3)  # so that levels' intervals do not overlap
        for curve in _curves(fit, each, z):
            handles.append(_draw_model(ax, each, curve, f"C{len(handles)}", beside))
    for number, label in enumerate(labels):
        observed = _draw_data(ax, fit, along, label, z, f"C{number}" if len(labels) > 1 else "0.3")
    ax.set(xlabel=literal(along.variable), ylabel=f"Probability of {literal(probability_label(fit))}")
    if along.levels is not None:
        _name_levels(ax, along.levels)
    if len(labels) > 1:
        add_legend(ax, zip(handles, fit.model.outcome.listed), "Circles are the observed rates")
    else:
        names = list(settings) if len(settings) > 1 else [f"model, with {100 * (1 - alpha):g}% interval"]
        add_legend(ax, [*zip(handles, names), (observed, "data, unadjusted")])
    return ax


def _settings(at: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each combination of the values, under its name in the legend."""
    choices = {name: list(values) if is_list_like(values) else [values] for name, values in at.items()}
    if not 0 < (count := math.prod(map(len, choices.values()))) <= _MOST_CURVES:
        raise ValueError(f"at asks for {count:,} curves. Ask for between 1 and {_MOST_CURVES}.")
    settings = [dict(zip(choices, values)) for values in itertools.product(*choices.values())]
    return {", ".join(f"{name} = {each[name]}" for name in each if len(choices[name]) > 1): each for each in settings}


def _curves(fit: Fit, along: Sweep, z: float) -> np.ndarray:
    """Shape (classes shown, points, 4)."""
    if (offset := fit.shard.response.offset) is not None:
        offset = np.full(len(along.grid), np.average(offset, weights=fit.shard.row_weights))
    return predict_design(fit, Request(along.design, offset, "probability", z)).T


def _draw_model(ax: Axes, along: Sweep, curve: np.ndarray, color: str, beside: float) -> object:
    estimate, _, low, high = curve.T
    if along.levels is not None:
        ax.vlines(along.grid + beside, low, high, color=color, linewidth=5, alpha=0.3)
        return ax.plot(along.grid + beside, estimate, "s", color=color, markersize=5)[0]
    ax.fill_between(along.grid, low, high, color=color, alpha=0.2, linewidth=0)
    return ax.plot(along.grid, estimate, color=color, linewidth=2)[0]


def _draw_data(ax: Axes, fit: Fit, along: Sweep, label: int, z: float, color: str) -> object:
    shard, x = fit.shard, along.observed
    shares = share_of(shard.response.y[along.known], label, fit.family.n_classes)
    weights = shard.row_weights[along.known]
    if along.levels is None and fit.family.has_event and len(x) <= _MOST_DOTS:
        sizes = 22 * np.sqrt(weights / weights.mean())
        return ax.scatter(x, shares, sizes, color, alpha=np.clip(60 / len(x), 0.2, 0.8), linewidths=0)
    counts = shard.counts[along.known]
    n_bins = int(np.clip(counts.sum() ** (1 / 3), 3, 30))
    groups = x if along.levels is not None else group_by_value(x, weights, n_bins)
    bins = summarise(groups, x, shares, weights, counts)
    beside = 0.0 if along.levels is None else 0.15
    return draw_rates(ax, bins._replace(position=bins.position + beside), z, color, filled=False)


def _name_levels(ax: Axes, levels: list[Any]) -> None:
    every = -(-len(levels) // _MOST_LEVEL_LABELS)
    names = [literal(level) for level in levels[::every]]
    ax.set_xticks(range(0, len(levels), every), names, rotation=90 if sum(len(name) + 1 for name in names) > 60 else 0)
    ax.set_xlim(-0.5, len(levels) - 0.35)
