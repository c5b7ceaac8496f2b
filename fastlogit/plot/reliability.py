"""Observed rates against predicted probabilities."""

import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastlogit.plot.rates import draw_rates
from fastlogit.plot.scored import common_subject, score
from fastlogit.plot.style import GUIDE, add_legend, axes_or_new, literal
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.inference.fit import critical_value
from fastlogit.statistics.inputs.encoder import MAX_PARAMETERS
from fastlogit.statistics.reports.binning import group_by_value, summarise


@engine_context(MAX_PARAMETERS)
def calibration(
    result: Any,
    data: Any = None,
    y: Any = None,
    *,
    bins: int | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
    **vectors: Any,
) -> Axes:
    """The observed rate in groups of rows with similar predictions. A calibrated model's lie on the diagonal.

    Parameters
    ----------
    result : Result or estimator, or a list or dict of those
        What `regress` returned, or a fitted classifier with `predict_proba`. A dict's keys name the curves.
    data : table, dict, array or a source of batches, optional
        The rows to predict. By default, a result's training rows.
    y : array-like, optional
        Their outcomes, unless a formula finds them in `data`.
    bins : int, optional
        The number of groups. By default it grows with the rows, from 3 to 20.
    alpha : float, default 0.05
        One less the level of the intervals: 0.05 gives 95%.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    **vectors : array-like
        As in `Result.evaluate`. For an estimator: `sample_weight=`, and any arguments of its `predict_proba`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastlogit import plot, regress
    >>> doses = {"dose": [1, 2, 3, 4], "cured": [2, 4, 5, 8], "patients": [10, 10, 10, 10]}
    >>> result = regress("cured ~ dose", doses, trials="patients")
    >>> plot.calibration(result).get_xlabel()
    'Predicted probability of cured'
    """
    z = critical_value(alpha)
    if bins is not None and not (isinstance(bins, numbers.Integral) and bins >= 1):
        raise ValueError(f"bins must be a whole number above zero; got {bins!r}.")
    scored = score(result, data, y, vectors, "plot.calibration")
    ax = axes_or_new(ax, (5.2, 5.2))
    handles = []
    bottom = 1.0
    top = 0.0
    for number, (_, found, label, _) in enumerate(scored):
        n_bins = bins or int(np.clip(found.counts.sum() ** (1 / 3), 3, 20))
        chance = found.probabilities[:, label]
        groups = group_by_value(chance, found.weights, n_bins)
        rates = summarise(groups, chance, found.share_of(label), found.weights, found.counts)
        ax.plot(rates.position, rates.rate, color=f"C{number}", linewidth=1, alpha=0.6)
        handles.append(draw_rates(ax, rates, z, f"C{number}"))
        bottom = min(bottom, rates.position.min(), rates.limits(z)[0].min())
        top = max(top, rates.position.max(), rates.limits(z)[1].max())
    # Rare or very common events would crowd into one corner.
    bottom = 0.0 if bottom < 0.4 else bottom
    top = 1.0 if top > 0.6 else top
    ends = bottom - 0.03 * (top - bottom), top + 0.03 * (top - bottom)
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=ends, ylim=ends)
    ax.set_xlabel(f"Predicted probability of {literal(common_subject(scored))}")
    ax.set_ylabel(f"Observed rate, with {100 * (1 - alpha):g}% interval")
    if scored[0].name:
        add_legend(ax, zip(handles, (each.name for each in scored)))
    return ax
