"""`table`: odds ratios of one or several models, laid out for a paper."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from fastlogit.solving.setup import check_flag
from fastlogit.statistics.fitting.estimate import fitting_context
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.reports import text
from fastlogit.statistics.reports.labels import Line, check_per, in_common_order, lines_of
from fastlogit.statistics.reports.ratios import (
    Ratio,
    adjusted_ratios,
    check_method,
    class_counts,
    class_headings,
    crude_ratios,
    ratio_text,
)
from fastlogit.statistics.reports.summary import odds_label
from fastlogit.statistics.result import Result, fit_of, named

_ALL_ROWS = "All rows"


class _Column(NamedTuple):
    group: str  # the heading above several columns: a class against the reference, and later the model too
    heading: str
    cells: dict[str, str]  # by label


def table(
    results: Result | Sequence[Result] | Mapping[str, Result],
    crude: bool = False,
    per: Mapping[str, float] | None = None,
    *,
    alpha: float = 0.05,
    method: str = "wald",
) -> pd.DataFrame:
    """Odds ratios for a paper, with plain labels, reference rows and counts.

    A spline or polynomial has one row, with the test of all its coefficients.

    Parameters
    ----------
    results : Result, list of Result, or dict from names to Result
        The models to set side by side.
    crude : bool, default False
        Whether to add each term's odds ratio when it is fitted alone, to the same rows.
    per : dict, optional
        The number of units that a term's odds ratio is for, as in `{"age": 10}`.
    alpha : float, default 0.05
        One less the level of the intervals: 0.05 gives 95%.
    method : {"wald", "profile"}, default "wald"
        Of the intervals. Profile intervals come with likelihood-ratio tests.

    Returns
    -------
    pandas.DataFrame
        Of text, ready for `to_html`, `to_latex` or `to_excel`. With several models or classes, the columns have two
        levels. Counts and crude odds ratios in which the models agree are given once.

    Examples
    --------
    >>> from fastlogit import regress, table
    >>> trial = {"arm": ["control", "drug"], "cured": [3, 7], "patients": [10, 10]}
    >>> table(regress("cured ~ arm", trial, trials="patients"))  # doctest: +NORMALIZE_WHITESPACE
                   N Events (cured)           OR (95% CI)      p
    arm: control  10              3         1 (reference)
    arm: drug     10              7  5.44 (0.80 to 36.87)  0.082
    All rows      20             10
    """
    fits = {name: fit_of(result, for_inference=True) for name, result in named(results).items()}
    per = check_per(list(fits.values()), per)
    crude = check_flag(crude, "crude")
    lines = {}
    counts = {}
    crudes = {}
    adjusted = {}
    for name, fit in fits.items():
        with fitting_context(fit.rows):
            check_method(fit, method)
            lines[name] = own = lines_of(fit, per)
            counts[name] = list(_count_columns(fit, own))
            found = adjusted_ratios(fit, own, alpha, method)
            adjusted[name] = list(_ratio_columns(fit, own, found, "Adjusted " * crude, alpha, with_tests=True))
            if crude:
                found = crude_ratios(fit, own, alpha, method)
                crudes[name] = list(_ratio_columns(fit, own, found, "Crude ", alpha, with_tests=False))
    labels = [*in_common_order(list(lines.values())), _ALL_ROWS]
    return _side_by_side([counts, crudes], adjusted, labels)


def _count_columns(fit: Fit, lines: list[Line]) -> Iterator[_Column]:
    by_label, in_all = class_counts(fit, lines)
    by_label[_ALL_ROWS] = in_all
    yield _Column("", "N", {label: f"{counts.sum():,.0f}" for label, counts in by_label.items()})
    outcome = fit.model.outcome
    if fit.family.has_thresholds or outcome.fractional:
        return
    for number, group in enumerate(class_headings(fit), start=1):
        heading = f"Events ({odds_label(fit)})" if fit.family.has_event else "Events"
        yield _Column(group, heading, {label: f"{counts[number]:,.0f}" for label, counts in by_label.items()})


def _ratio_columns(
    fit: Fit, lines: list[Line], ratios: list[list[Ratio]], kind: str, alpha: float, with_tests: bool
) -> Iterator[_Column]:
    of_what = f" of {odds_label(fit)}" * fit.family.has_thresholds
    heading = f"{kind}OR{of_what} ({100 * (1 - alpha):g}% CI)"
    for number, group in enumerate(class_headings(fit)):
        own = [(line, by_class[number]) for line, by_class in zip(lines, ratios)]
        yield _Column(group, heading, {line.label: ratio_text(line, ratio, not with_tests) for line, ratio in own})
        if with_tests:
            yield _Column(group, "p", {line.label: text.p_value(ratio.p_value) for line, ratio in own})


def _side_by_side(
    sharable: list[dict[str, list[_Column]]], adjusted: dict[str, list[_Column]], labels: list[str]
) -> pd.DataFrame:
    """Each kind of column that is `sharable` comes once, at the left, if all the models have the same counts."""
    shared: list[_Column] = []
    separate: list[dict[str, list[_Column]]] = []
    for by_model in sharable:
        merged = _merged(list(by_model.values())) if len(adjusted) > 1 and not separate else None
        if merged is None:
            separate.append(by_model)
        else:
            shared += merged
    columns = _by_group(shared)
    for name, own in adjusted.items():
        own = [column for by_model in separate for column in by_model.get(name, [])] + own
        columns += [each._replace(group=", ".join(filter(None, [name, each.group]))) for each in _by_group(own)]
    frame = pd.DataFrame([[column.cells.get(label, "") for column in columns] for label in labels], labels)
    headings = [column.heading for column in columns]
    groups = [column.group for column in columns]
    frame.columns = pd.MultiIndex.from_arrays([groups, headings]) if any(groups) else pd.Index(headings)
    return frame


def _by_group(columns: list[_Column]) -> list[_Column]:
    order = list(dict.fromkeys(column.group for column in columns))
    return sorted(columns, key=lambda column: order.index(column.group))


def _merged(by_model: list[list[_Column]]) -> list[_Column] | None:
    """One set of columns that holds every model's, or None if two models differ in a cell."""
    if len({tuple((column.group, column.heading) for column in own) for own in by_model}) > 1:
        return None
    merged = []
    for versions in zip(*by_model):
        cells = {label: cell for column in versions for label, cell in column.cells.items()}
        if any(cells[label] != cell for column in versions for label, cell in column.cells.items()):
            return None
        merged.append(versions[0]._replace(cells=cells))
    return merged
