"""The ROC curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastlogit.plot.scored import common_subject, score
from fastlogit.plot.style import GUIDE, add_legend, axes_or_new, literal
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.inference.fit import critical_value
from fastlogit.statistics.inputs.encoder import MAX_PARAMETERS
from fastlogit.statistics.reports.ranking import area_interval, mean_area

_STEPS = 500  # along a curve, which is as many as a picture can show


@engine_context(MAX_PARAMETERS)
def roc(
    result: Any, data: Any = None, y: Any = None, *, alpha: float = 0.05, ax: Axes | None = None, **vectors: Any
) -> Axes:
    """Sensitivity against one less specificity, over every threshold. The legend has the AUC and DeLong's interval.

    With more than two classes, each has a curve against the rest.

    Parameters
    ----------
    result : Result or estimator, or a list or dict of those
        What `regress` returned, or a fitted classifier with `predict_proba`. A dict's keys name the curves.
    data : table, dict, array or a source of batches, optional
        The rows to predict. By default, a result's training rows.
    y : array-like, optional
        Their outcomes, unless a formula finds them in `data`.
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
    >>> plot.roc(result).get_legend().get_texts()[0].get_text()
    'AUC 0.738 (95% CI 0.586 to 0.890)'
    """
    z = critical_value(alpha)
    scored = score(result, data, y, vectors, "plot.roc")
    curves = []
    for name, predicted, label, _ in scored:
        cases = predicted.cases()
        if 0 < np.count_nonzero(cases.y == label) < len(cases.y):
            area, error = mean_area(cases, [label])
            low, high = area_interval(area, error, z)
            interval = f" ({100 * (1 - alpha):g}% CI {low:.3f} to {high:.3f})" * (not np.isnan(error))
            curves.append((_thinned(*cases.ranking(label).curve()), name, f"AUC {area:.3f}{interval}"))
    if not curves:
        raise ValueError("A ROC curve needs both events and non-events, but these rows have only one class.")
    ax = axes_or_new(ax, (5.2, 5.2 + 0.2 * len(curves)))
    entries = []
    for points, name, figures in curves:
        entries.append((ax.plot(*points, linewidth=2)[0], f"{literal(name)}: {figures}" if name else figures))
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel="False positive rate (1 - specificity)")
    ax.set_ylabel(f"Sensitivity for {literal(common_subject(scored))}")
    add_legend(ax, entries, is_literal=True)
    return ax


def _thinned(false_rates: np.ndarray, true_rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points at each end of every short stretch of a long curve."""
    stretches = np.floor((false_rates + true_rates) * _STEPS / 2)
    is_last = np.append(np.diff(stretches) > 0, True)
    kept = is_last | np.roll(is_last, 1)
    return false_rates[kept], true_rates[kept]
