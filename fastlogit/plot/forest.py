"""Odds ratios with their intervals."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from fastlogit.plot.style import GUIDE, add_legend, axes_or_new, literal, ratio_axis, side_by_side
from fastlogit.solving.setup import check_flag
from fastlogit.statistics.fitting.estimate import fitting_context
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.reports.labels import Kind, Line, check_per, in_common_order, lines_of
from fastlogit.statistics.reports.ratios import (
    Ratio,
    adjusted_ratios,
    check_method,
    class_headings,
    crude_ratios,
    ratio_text,
)
from fastlogit.statistics.reports.summary import odds_label
from fastlogit.statistics.result import Result, fit_of, named

_MOST_LINES = 40


class _Series(NamedTuple):
    """What is drawn in one colour."""

    name: str
    entries: dict[str, tuple[Line, Ratio]]  # by label


def odds_ratios(
    result: Result | Sequence[Result] | Mapping[str, Result],
    terms: Sequence[str] | None = None,
    *,
    crude: bool = False,
    per: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    method: str = "wald",
    ax: Axes | None = None,
) -> Axes:
    """A forest plot: the rows of `fastlogit.table`, with each odds ratio and its interval on a log scale.

    A reference level is an open circle, and an arrow marks an estimate that is off the axis. A spline or polynomial has
    no odds ratio, so its row gives its test.

    Parameters
    ----------
    result : Result, list of Result, or dict from names to Result
        What `regress` returned. Each model has a colour.
    terms : list of str, optional
        Names of terms or coefficients, or labels. By default all, or the 40 rows with the strongest evidence.
    crude : bool, default False
        Whether to add each term's odds ratio when it is fitted alone.
    per : dict, optional
        The number of units that a term's odds ratio is for, as in `{"age": 10}`.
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
    fits = {name: fit_of(each, for_inference=True) for name, each in named(result).items()}
    per = check_per(list(fits.values()), per)
    crude = check_flag(crude, "crude")
    lines = {}
    for name, fit in fits.items():
        check_method(fit, method)
        lines[name] = lines_of(fit, per)
    n_in_all = len(in_common_order(list(lines.values())))
    lines = _strongest(fits, lines) if terms is None else _chosen(fits, lines, terms)
    labels = in_common_order(list(lines.values()))
    if not labels:
        raise ValueError("There is no term to plot.")
    series = [each for name, fit in fits.items() for each in _series(fit, name, lines[name], crude, alpha, method)]

    has_conditions = any(line.condition for own in lines.values() for line in own)
    ax = axes_or_new(ax, (7.6 + 1.4 * has_conditions, 1.4 + len(labels) * min(0.12 + 0.16 * len(series), 1.0)))
    figures = [ratio[:3] for each in series for _, ratio in each.entries.values()]
    ends = ratio_axis(ax, "x", np.array(figures))
    handles = []
    for number, (each, offset) in enumerate(zip(series, side_by_side(len(series), 0.8))):
        heights = np.array([labels.index(label) for label in each.entries]) + offset
        handles.append(_draw(ax, each, heights, ends, f"C{number}"))
        _write_figures(ax, each, heights, f"C{number}" if len(series) > 1 else "0.15")
    ax.axvline(1, **GUIDE)
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.5, -0.5)
    events = {odds_label(fit) for fit in fits.values()}
    of_event = f" of {literal(events.pop())}" if len(events) == 1 else ""
    ax.set_xlabel(f"Odds ratio{of_event}, with {100 * (1 - alpha):g}% interval")
    if terms is None and n_in_all > len(labels):
        ax.set_ylabel(f"The {len(labels)} of {n_in_all:,} rows with the strongest evidence")
    if series[0].name:
        add_legend(ax, zip(handles, (each.name for each in series)))
    return ax


def _chosen(fits: dict[str, Fit], lines: dict[str, list[Line]], terms: Sequence[str]) -> dict[str, list[Line]]:
    wanted = {terms} if isinstance(terms, str) else set(terms)
    unknown = wanted - {"Intercept"}  # it is among the names of the estimates, but is no ratio
    chosen: dict[str, list[Line]] = {}
    for name, fit in fits.items():
        chosen[name] = []
        for line in lines[name]:
            columns = line.columns[:1] if line.kind is Kind.RATIO else line.columns
            names = {line.label, line.heading, *line.terms, *(fit.model.encoder.names[each] for each in columns)}
            if names & wanted:
                chosen[name].append(line)
                unknown -= names
    if unknown:
        known = [term for fit in fits.values() for term in fit.model.encoder.terms]
        raise ValueError(f"There is no odds ratio for {min(unknown)!r}. The terms are {known[:30]}.")
    return chosen


def _strongest(fits: dict[str, Fit], lines: dict[str, list[Line]]) -> dict[str, list[Line]]:
    """Of too many lines, those with the largest Wald statistics, and their reference levels. Separated ones lead."""
    if len(in_common_order(list(lines.values()))) <= _MOST_LINES:
        return lines
    strengths: dict[str, float] = {}
    for name, fit in fits.items():
        by_place = np.where(np.isinf(fit.values), np.inf, np.nan_to_num(np.abs(fit.z_values)))
        for line in lines[name]:
            if line.columns:
                strength = by_place[fit.column_places[line.columns]].max()
                strengths[line.label] = max(strength, strengths.get(line.label, 0))
    every_line = [line for own in lines.values() for line in own]
    references = {line.heading: line.label for line in every_line if line.kind is Kind.REFERENCE}
    headings = {line.label: line.heading for line in every_line}
    kept: set[str] = set()
    for label in sorted(strengths, key=lambda label: -strengths[label]):
        more = kept | {label, references.get(headings[label], label)}
        if len(more) > _MOST_LINES:
            break
        kept = more
    return {name: [line for line in own if line.label in kept] for name, own in lines.items()}


def _series(fit: Fit, name: str, lines: list[Line], crude: bool, alpha: float, method: str) -> list[_Series]:
    """One for each class after the reference, crude and then adjusted."""
    finders = {"crude": crude_ratios, "adjusted": adjusted_ratios} if crude else {"": adjusted_ratios}
    found = []
    for kind, find in finders.items():
        with fitting_context(fit.rows):
            ratios = find(fit, lines, alpha, method)
        for number, group in enumerate(class_headings(fit)):
            entries = {line.label: (line, by_class[number]) for line, by_class in zip(lines, ratios)}
            found.append(_Series(", ".join(filter(None, [name, group, kind])), entries))
    return found


def _draw(ax: Axes, series: _Series, heights: np.ndarray, ends: tuple[float, float], color: str) -> object:
    ratio, low, high = np.reshape([each[:3] for _, each in series.entries.values()], (-1, 3)).T
    is_reference = np.array([line.kind is Kind.REFERENCE for line, _ in series.entries.values()], bool)
    has_interval = low <= high
    ax.hlines(heights[has_interval], low[has_interval].clip(*ends), high[has_interval].clip(*ends), color, lw=1.5)
    inside = (ratio >= ends[0]) & (ratio <= ends[1]) & ~is_reference
    (handle,) = ax.plot(ratio[inside], heights[inside], "o", color=color, markersize=5)
    for end, beyond, marker in (ends[0], ratio < ends[0], "<"), (ends[1], ratio > ends[1], ">"):
        if beyond.any():
            ax.plot(np.full(beyond.sum(), end), heights[beyond], marker, color=color, clip_on=False, zorder=3)
    if is_reference.any():
        ax.plot(ratio[is_reference], heights[is_reference], "o", color=color, markerfacecolor="white", markersize=5)
    return handle


def _write_figures(ax: Axes, series: _Series, heights: np.ndarray, color: str) -> None:
    """In a column to the right of the axes."""
    for (line, ratio), height in zip(series.entries.values(), heights):
        figures = ratio_text(line, ratio, with_test=True)
        ax.text(
            1.03, height, literal(figures), color=color, size="small", va="center", transform=ax.get_yaxis_transform()
        )
