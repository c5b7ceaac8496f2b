"""Transforms across batches. Centring and scaling merge exactly; whatever else needs a whole column is refused."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform

from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.factors import Raw, evaluate, same_values, telling_rows
from fastlogit.statistics.inputs.gaps import with_gaps
from fastlogit.statistics.inputs.selection import Selection, select_rows
from fastlogit.statistics.inputs.tables import is_numeric, select


class Moments(NamedTuple):
    n: int
    mean: np.ndarray
    squares: np.ndarray  # about the mean

    def merged(self, other: "Moments") -> "Moments":
        n = self.n + other.n
        gap = other.mean - self.mean
        squares = self.squares + other.squares + gap * gap * (self.n * other.n / n)
        return Moments(n, self.mean + gap * (other.n / n), squares)


@stateful_transform
def scale(data: Any, center: Any = True, scale: Any = True, ddof: float = 1, _state: Any = None) -> np.ndarray:
    """As `formulaic`'s, but it remembers the column's moments and not what follows from them."""
    values = np.asarray(data, np.float64)
    if center is not True and scale is not True:
        return (values - center) / (1 if scale is False else scale)
    if "moments" not in _state:
        _state["moments"] = Moments(len(values), values.mean(axis=0), len(values) * values.var(axis=0))
    n, mean, squares = _state["moments"]
    origin = mean if center is True else center
    if scale is True:
        # A column may be constant in one batch, and its rows there must not seem undefined.
        spread = np.sqrt((squares + n * (mean - origin) ** 2) / max(n - ddof, 1))
        scale = np.where(spread == 0, 1, spread)
    return (values - origin) / (1 if scale is False else scale)


@stateful_transform
def center(data: Any, _state: Any = None) -> np.ndarray:
    return scale(data, scale=False, _state=_state)


@stateful_transform
def standardize(data: Any, center: bool = True, rescale: bool = True, ddof: int = 0, _state: Any = None) -> np.ndarray:
    return scale(data, center, rescale, ddof, _state=_state)


MERGEABLE = {"center": center, "scale": scale, "standardize": standardize}


def knowing(expression: Expression, moments: Mapping[str, Moments]) -> Expression:
    """A copy that remembers these calls' moments, and nothing else."""
    fresh = copy.copy(expression)
    fresh.state = {call: {"moments": found} for call, found in moments.items()}
    return fresh


def moments_of(expression: Expression, raw: Raw) -> dict[str, Moments]:
    """What each call of a mergeable transform saw when the expression gave `raw`."""
    found = {call: state["moments"] for call, state in expression.state.items() if "moments" in state}
    nested = any(inner != outer and inner in outer for inner in found for outer in found)
    if nested or (
        found and len(raw.first) and gives_labels(raw)
    ):  # a batch's own moments would decide what is gathered from it
        raise _needs_whole_column(expression)
    return found


def gives_labels(raw: Raw) -> bool:
    return raw.categorized is not None or not all(map(is_numeric, raw.columns.values()))


def check_alone(
    expression: Expression, moments: Mapping[str, Moments], columns: Mapping[str, pd.Series], raw: Raw, rows: Any
) -> None:
    """Refuse an expression that gives these rows other values when it sees no others."""
    some = {name: columns[name].iloc[rows].reset_index(drop=True) for name in expression.variables}
    try:
        alone = evaluate(knowing(expression, moments), some, len(raw.first.iloc[rows])).columns
        alone = {name: with_gaps(series) for name, series in alone.items()}
    except ValueError:
        raise _needs_whole_column(expression) from None
    if not same_values(alone, raw.columns, rows):
        raise _needs_whole_column(expression)


def check_promotion(
    expression: Expression, moments: Mapping[str, Moments], rows: Mapping[str, pd.Series], types: Mapping[str, Any]
) -> None:
    """Refuse an expression that gives one batch's `rows` other values in the `types` of the whole columns."""
    drifted = [name for name in expression.in_code if is_numeric(rows[name]) and rows[name].dtype != types[name]]
    if not drifted:
        return
    name = drifted[0]
    promoted = {each: rows[each].astype(types[each]) for each in drifted}
    own, joint = (
        evaluate(knowing(expression, moments), each, len(rows[name])) for each in (rows, {**rows, **promoted})
    )
    if not same_values(own.columns, joint.columns):
        raise ValueError(
            f"{name!r} is {rows[name].dtype} in some batches and {types[name]} in others, which changes "
            f"{expression.name!r}. Give it one type in all, as with read_csv's dtype=."
        )


def _needs_whole_column(expression: Expression) -> ValueError:
    return ValueError(
        f"{expression.name!r} needs its whole column at once, so it cannot be computed in batches. center(), scale() "
        "and standardize() can, if not nested. Give a spline its knots, lower_bound and upper_bound, give poly() "
        "raw=True, or store the result as a column."
    )


def evaluate_batch(
    expressions: Mapping[str, Expression],
    known: Mapping[str, Mapping[str, Moments]],
    columns: Mapping[str, pd.Series],
    keep: np.ndarray,
) -> tuple[Selection, dict[str, Raw], dict[str, dict[str, Moments]]]:
    """The factors on one batch, and on its rows in use. The batch supplies the moments that are not `known`."""
    fresh = {name: knowing(each, known.get(name, {})) for name, each in expressions.items()}
    try:
        selection = select_rows(fresh, columns, keep)
    except ValueError as error:
        for name, expression in fresh.items():
            if expression.state and repr(name) in str(error):
                advice = _needs_whole_column(expression)
                raise ValueError(f"{error} Is it for lack of the other batches? {advice}") from None
        raise
    raws = selection.taken()
    moments = {name: moments_of(fresh[name], raw) for name, raw in raws.items()}
    for name, raw in raws.items():
        if not expressions[name].is_variable and len(raw.first) and len(keep) > 1:
            _check_parts(expressions[name], moments[name], columns, raw, selection.kept)
    return selection, raws, moments


def _check_parts(
    expression: Expression, moments: Mapping[str, Moments], columns: Mapping[str, pd.Series], raw: Raw, kept: np.ndarray
) -> None:
    """`raw` is of the `kept` rows."""
    own = {name: select(columns[name], kept) for name in expression.variables}
    check_alone(expression, moments, own, raw, slice(len(raw.first) // 2, None))
    for row in set().union(*telling_rows(expression, own, raw)):
        check_alone(expression, moments, own, raw, slice(row, row + 1))
