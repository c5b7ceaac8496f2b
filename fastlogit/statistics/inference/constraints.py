"""A user's linear constraints, as `matrix @ theta = values`."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from fastlogit.optimize.curvature.whitening import whiten
from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.variables import columns_by_variable

_MOST_REORDERED = 4  # factors of an interaction that may be named in any order


class _Written(NamedTuple):
    """One constraint in some text. It has a row for each coefficient that its names stand for."""

    text: str
    matrix: np.ndarray
    value: float


def read_constraints(fit: Fit, constraints: Any) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the values, without any constraint that follows from earlier ones."""
    if (text := _as_text(constraints)) is None:
        matrix, values = _from_numbers(fit, constraints)
    else:
        written = _from_text(fit, text)
        matrix, values = _stacked(written)
        # A whole term is tested on the coefficients that it has, as in `drop1`.
        is_whole = [len(each.matrix) > _rows_of_one_name(fit) for each in written]
        is_aliased = matrix[:, fit.estimate.aliased].any(axis=1)
        skipped = np.repeat(np.array(is_whole, bool), [len(each.matrix) for each in written]) & is_aliased
        if not skipped.all():
            matrix = matrix[~skipped]
            values = values[~skipped]
    if not matrix.any():
        raise ValueError("The constraints involve no coefficient.")
    if len(matrix) == 1:
        return matrix, values
    unit = matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    vectors, kept = whiten(unit @ unit.T, 1e-13 * np.square(unit).sum(axis=1))
    if kept.all():
        return matrix, values
    if (np.abs(vectors[~kept] @ values) > 1e-9 * np.abs(vectors[~kept]) @ np.abs(values)).any():
        raise ValueError("The constraints contradict each other.")
    return matrix[kept], values[kept]


def read_combinations(fit: Fit, combinations: Any) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """As `read_constraints`, but every one is kept, and has a label."""
    if (text := _as_text(combinations)) is None:
        matrix, values = _from_numbers(fit, combinations)
        index = pd.RangeIndex(len(matrix))
    else:
        written = _from_text(fit, text)
        matrix, values = _stacked(written)
        index = pd.Index([label for each in written for label in _labels(fit, each)])
    if not matrix.any(axis=1).all():
        raise ValueError("Each combination must involve a coefficient.")
    return matrix, values, index


def _labels(fit: Fit, written: _Written) -> list[str]:
    if len(written.matrix) > _rows_of_one_name(fit):
        raise ValueError(
            f"{written.text!r} has a term with several coefficients. Name them one by one, as in `params`, or test "
            "them together with wald_test()."
        )
    if len(written.matrix) == 1:
        return [written.text]
    return [f"{written.text} @{label}" for label in fit.model.outcome.classes[1:]]


def _rows_of_one_name(fit: Fit) -> int:
    """A multinomial model has a coefficient of each name for each class after the reference."""
    return len(fit.places_by_class)


def _as_text(constraints: Any) -> str | None:
    if isinstance(constraints, Mapping):
        constraints = [
            f"{left} = {np.format_float_positional(float(right), trim='-')}" for left, right in constraints.items()
        ]
    if isinstance(constraints, list | tuple) and constraints and all(isinstance(each, str) for each in constraints):
        return ", ".join(constraints)
    return constraints if isinstance(constraints, str) else None


def _stacked(written: list[_Written]) -> tuple[np.ndarray, np.ndarray]:
    values = [each.value for each in written for _ in each.matrix]
    return np.vstack([each.matrix for each in written]), np.array(values, np.float64)


def _from_numbers(fit: Fit, constraints: Any) -> tuple[np.ndarray, np.ndarray]:
    is_pair = isinstance(constraints, tuple) and len(constraints) == 2 and np.ndim(constraints[0]) > 0
    given, values = constraints if is_pair else (constraints, 0.0)
    given = np.atleast_2d(np.asarray(given, np.float64))
    if given.ndim != 2 or given.shape[1] != len(fit.places) or not np.isfinite(given).all():
        raise ValueError(f"A matrix of constraints needs a finite column for each of the {len(fit.places)} parameters.")
    matrix = np.zeros((len(given), len(fit.estimate.theta)))
    matrix[:, fit.places] = given
    values = np.asarray(values, np.float64).ravel()
    if len(values) not in (1, len(given)) or not np.isfinite(values).all():
        raise ValueError(f"The matrix has {len(given)} constraints, so it needs that many finite values, or just one.")
    return matrix, values + np.zeros(len(given))


def _places_by_name(fit: Fit) -> dict[str, np.ndarray]:
    """A multinomial term has a place for each class, and `term@class` has just one.

    A formula's term stands for all its coefficients. So does the variable in `C(race)` or `ns(age, 4)`, and `b:a`
    is `a:b`.
    """
    known = dict(zip(fit.names, fit.places_by_class.T)) | dict(zip(fit.threshold_names, fit.threshold_places[:, None]))
    if fit.family.k > 1:
        pairs = itertools.product(fit.model.outcome.classes[1:], fit.names)
        known |= {f"{name}@{label}": place for (label, name), place in zip(pairs, fit.places[:, None])}
    encoder = fit.model.encoder
    whole = columns_by_variable(encoder) | {name: term.columns for name, term in encoder.terms.items()}
    for term in encoder.terms.values():
        if 1 < len(term.factors) <= _MOST_REORDERED:
            whole = dict.fromkeys(map(":".join, itertools.permutations(term.factors)), term.columns) | whole
    return {name: fit.column_places[columns].ravel() for name, columns in whole.items() if name not in known} | known


def _pattern_for(name: str) -> str:
    """A name that reads as a number needs backticks, or `x = 1` would compare x with the column named 1."""
    return f"(?<=`){re.escape(name)}" if re.fullmatch(r"-?[\d.]+", name) else re.escape(name)


def _as_in_model(text: str, names: list[str]) -> str:
    """A formula's calls are respelled when it is read, so `ns(age,4)` is named `ns(age, 4)`."""
    for name in names:
        if "(" in name and name not in text and "".join(name.split()) in "".join(text.split()):
            loose = r"\s*".join(map(re.escape, "".join(name.split())))
            text = re.sub(loose, name.replace("\\", r"\\"), text)
    return text


def _from_text(fit: Fit, text: str) -> list[_Written]:
    known = _places_by_name(fit)
    text = _as_in_model(text, list(fit.model.encoder.terms))
    used: dict[str, str] = {}  # terms are spelled with brackets and operators, so each gets a plain alias
    present = [name for name in sorted(known, key=len, reverse=True) if name in text]
    names = "|".join(_pattern_for(name) for name in present) or "(?!)"

    def plain(match: re.Match[str]) -> str:
        if match[2]:
            return np.format_float_positional(float(match[2]), trim="-")
        return used.setdefault(match[1], f"_term{len(used)}")

    aliased = re.sub(rf"`?(?<![\w.])(?:({names})|(\d+\.?\d*[eE][-+]?\d+))(?![\w.\[(:@])`?", plain, text)
    chains = [[side.strip() for side in re.split("==?", each)] for each in aliased.split(",")]
    links = [sides[i : i + 2] for sides in chains for i in range(max(len(sides) - 1, 1))]
    # The parser would take the "= -" in "x = -1" for one operator.
    bracketed = [" = ".join(f"({side})" for side in link) for link in links]
    try:
        with parser_lock():
            parsed = LinearConstraints.from_spec(bracketed, list(used.values()))
    except (FormulaicError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot read {text!r} as linear constraints on the terms {fit.names[:30]}.") from error
    real_names = {alias: name for name, alias in used.items()}
    written = []
    for link, weights, value in zip(links, parsed.constraint_matrix, parsed.constraint_values):
        own_text = re.sub(r"_term\d+", lambda match: real_names[match[0]], " = ".join(link))
        involved = [(known[name], weight) for name, weight in zip(used, weights) if weight]
        written.append(_Written(own_text, _rows_for(fit, own_text, involved), value))
    return written


def _rows_for(fit: Fit, text: str, involved: list[tuple[np.ndarray, float]]) -> np.ndarray:
    """Each name's places, with its weight. A name with one place counts in every row."""
    sizes = {len(places) for places, _ in involved} - {1}
    if len(sizes) > 1:
        raise ValueError(f"The terms in {text!r} have different numbers of coefficients.")
    matrix = np.zeros((max(sizes, default=1), len(fit.estimate.theta)))
    for places, weight in involved:
        matrix[np.arange(len(matrix)), places] += weight
    return matrix
