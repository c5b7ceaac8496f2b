"""Odds ratios with their intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from fastlogit.plot.style import GUIDE, add_legend, axes_or_new, literal
from fastlogit.statistics.result import Result, fit_of

_MOST_TERMS = 40
_WIDEST = 1e6  # the axis ends here, and an arrow shows what lies beyond


def odds_ratios(
    result: Result, terms: Sequence[str] | None = None, *, alpha: float = 0.05, method: str = "wald",
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Each term's odds ratio and interval, on a log scale. An arrow marks an estimate that is off the axis.

    Parameters
    ----------
    result : Result
        What `regress` returned.
    terms : list of str, optional
        By default, every term but the intercept and aliased ones, or the 40 with the strongest evidence.
    alpha : float, default 0.05
        One less the level of the intervals: 0.05 gives 95%.
    method : {"wald", "profile"}, default "wald"
        Profile intervals are safer in small samples, and take some refits for each term.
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
    >>> plot.odds_ratios(result).get_xlabel()
    'Odds ratio of cured, with 95% interval'
    """
    fit, aliased = fit_of(result), set(result.aliased)
    candidates = [name for name in fit.model.encoder.names if name not in aliased]
    table = result.odds_ratios(alpha, method, _strongest(result, candidates) if terms is None else terms)
    if table.empty:
        raise ValueError("There is no term to plot.")
    classes = fit.model.outcome.classes[1:] if fit.family.k > 1 else [None]
    names = table.index.get_level_values(-1)[: len(table) // len(classes)]
    ax = axes_or_new(ax, (6.8, 1.4 + len(names) * min(0.14 + 0.11 * len(classes), 0.6)))
    ends, handles = _axis_ends(table), []
    for number in range(len(classes)):
        heights = np.arange(len(names)) + 0.7 * ((number + 0.5) / len(classes) - 0.5)
        handles.append(_draw(ax, table.iloc[number * len(names) : (number + 1) * len(names)], heights, ends, number))
    ax.axvline(1, **GUIDE)
    _log_axis(ax, ends)
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set(
        ylim=(len(names) - 0.5, -0.5),
        xlabel=f"Odds ratio of {literal(table.columns.name)}, with {100 * (1 - alpha):g}% interval",
    )
    if terms is None and len(candidates) > len(names):
        ax.set_ylabel(f"The {len(names)} of {len(candidates):,} terms with the strongest evidence")
    if fit.family.k > 1:
        add_legend(ax, zip(handles, classes), f"Against {fit.model.outcome.classes[0]}")
    return ax


def _strongest(result: Result, names: list[str]) -> list[str]:
    strength = pd.DataFrame(result.tvalues).loc[names].abs().max(axis=1).fillna(0)
    strength[strength.index.isin(result.separated)] = np.inf
    return strength.nlargest(_MOST_TERMS).index.tolist()


def _axis_ends(table: pd.DataFrame) -> tuple[float, float]:
    values = table[["odds_ratio", "low", "high"]].to_numpy()
    logs = np.log(np.append(values[(values > 0) & (values < np.inf)].clip(1 / _WIDEST, _WIDEST), 1))
    margin = 0.08 * np.ptp(logs) or 1
    return float(np.exp(logs.min() - margin)), float(np.exp(logs.max() + margin))


def _draw(ax: Axes, table: pd.DataFrame, heights: np.ndarray, ends: tuple[float, float], number: int) -> object:
    color, (ratio, low, high) = f"C{number}", (table[name].to_numpy() for name in ("odds_ratio", "low", "high"))
    ax.hlines(heights, low.clip(*ends), high.clip(*ends), color=color, linewidth=1.5)
    for end, beyond, marker in (ends[0], ratio < ends[0], "<"), (ends[1], ratio > ends[1], ">"):
        if beyond.any():
            ax.plot(np.full(beyond.sum(), end), heights[beyond], marker, color=color, clip_on=False, zorder=3)
    inside = (ratio >= ends[0]) & (ratio <= ends[1])
    return ax.plot(ratio[inside], heights[inside], "o", color=color, markersize=5)[0]


def _log_axis(ax: Axes, ends: tuple[float, float]) -> None:
    ax.set(xscale="log", xlim=ends)
    decades = np.log10(ends[1] / ends[0])
    if decades < 1:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif decades < 3:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:.10g}"))
    ax.xaxis.set_minor_locator(ticker.NullLocator())
