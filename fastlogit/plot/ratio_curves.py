"""The odds ratio along one variable, against a reference value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastlogit.plot.grid import Grid, combinations, grid_for
from fastlogit.plot.style import GUIDE, add_legend, axes_or_new, literal, ratio_axis
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.inference.averages import read_choices, scenarios_for
from fastlogit.statistics.inference.delta import Figures, errors_of_changes
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.encoder import MAX_PARAMETERS
from fastlogit.statistics.inputs.scenarios import CONSTANT
from fastlogit.statistics.inputs.variables import columns_using, variable_names
from fastlogit.statistics.reports.ratios import check_method, class_headings
from fastlogit.statistics.reports.summary import odds_label
from fastlogit.statistics.result import Result, fit_of

_MOST_TICKS = 200  # in the rug
_WIDEST_BAND = 5.0  # the axis shows a band up to this factor beyond the curves


@engine_context(MAX_PARAMETERS)
def odds_ratio_curve(
    result: Result,
    variable: str | None = None,
    reference: float | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The odds ratio of each value of a number against one reference value. It is how to report a spline.

    Ticks along the axis show where the data lie.

    Parameters
    ----------
    result : Result
        What `regress` returned.
    variable : str, optional
        By default, the model's first.
    reference : float, optional
        The value at which the odds ratio is 1. By default, the median.
    at : dict, optional
        Values for the variables that interact with this one. A list gives a curve for each of its values.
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
    >>> doses = {"dose": [1, 2, 3, 4], "cured": [2, 6, 7, 5], "patients": [10, 10, 10, 10]}
    >>> result = regress("cured ~ ns(dose, 2)", doses, trials="patients")
    >>> plot.odds_ratio_curve(result, "dose", reference=1).get_ylabel()
    'Odds ratio of cured, against dose = 1'
    """
    fit = fit_of(result, for_inference=True)
    z = fit.critical_value(alpha)
    check_method(fit, "wald")
    fit.check_rows_unchanged()
    grid = grid_for(fit, variable)
    if grid.has_levels:
        raise ValueError(f"{grid.variable!r} has levels, so there is no curve. Use plot.odds_ratios().")
    if reference is None:
        reference = _median(grid.observed, fit.shard.row_weights[grid.known])
    curves = {}
    for name, setting in combinations(read_choices(fit.model.encoder, at, apart_from=grid.variable)).items():
        estimates, errors = _log_ratios(fit, grid, reference, setting)
        for label, estimate, error in zip(class_headings(fit), estimates.T, errors.T):
            curves[", ".join(filter(None, [label, name]))] = np.exp(estimate + np.outer([0, -z, z], error))

    ax = axes_or_new(ax)
    handles = []
    for number, (ratio, low, high) in enumerate(curves.values()):
        ax.fill_between(grid.positions, low, high, color=f"C{number}", alpha=0.2, linewidth=0)
        handles += ax.plot(grid.positions, ratio, color=f"C{number}", linewidth=2)
    ax.axhline(1, **GUIDE)
    ax.plot(reference, 1, "o", color="0.3", markerfacecolor="white", markersize=5)
    ticks = np.unique(np.quantile(grid.observed, np.linspace(0, 1, _MOST_TICKS), method="nearest"))
    ax.plot(ticks, np.zeros(len(ticks)), marker=2, linestyle="", color="0.4", transform=ax.get_xaxis_transform())
    grid.label_axis(ax)
    ratios, lows, highs = np.hstack(list(curves.values()))
    least = np.nanmin([*ratios, 1])
    most = np.nanmax([*ratios, 1])
    bands = np.append(lows, highs).clip(least / _WIDEST_BAND, most * _WIDEST_BAND)
    ratio_axis(ax, "y", np.append(ratios, bands))
    ax.set_ylabel(f"Odds ratio of {literal(odds_label(fit))}, against {literal(grid.variable)} = {reference:g}")
    band = f"with {100 * (1 - alpha):g}% interval"
    add_legend(
        ax, zip(handles, [name or f"odds ratio, {band}" for name in curves]), band.capitalize() if any(curves) else None
    )
    return ax


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    below = weights[order].cumsum()
    return float(values[order[np.searchsorted(below, below[-1] / 2)]])


def _log_ratios(fit: Fit, grid: Grid, reference: float, setting: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The estimates and their errors, each of shape (points, classes after the reference)."""
    choices = {name: [value] for name, value in setting.items()}
    scenarios = scenarios_for(fit, {**choices, grid.variable: [reference, *grid.values]})
    columns = [scenarios.columns_changed(0, point) for point in range(1, scenarios.count)]
    varying = {column for own in columns for column in own if scenarios.sources[0, column] != CONSTANT}
    if varying:
        encoder = fit.model.encoder
        unset = [name for name in variable_names(encoder) if name not in (*setting, grid.variable)]
        partners = [name for name in unset if not varying.isdisjoint(columns_using(encoder, name))]
        raise ValueError(f"The odds ratio of {grid.variable!r} depends on {partners}. Choose their values with at=.")
    differences = scenarios.multipliers[1:] - scenarios.multipliers[0]
    gradients = np.zeros((len(differences), fit.column_places.shape[1], len(fit.values)))
    for number, places in enumerate(fit.column_places.T):
        gradients[:, number, places] = differences
    estimates, errors = errors_of_changes(fit, Figures(gradients @ fit.estimate.theta, gradients), columns)
    estimates[gradients[:, :, np.isinf(fit.values)].any(axis=2)] = np.nan
    return estimates, errors
