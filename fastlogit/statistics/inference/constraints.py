"""A user's linear constraints, as `matrix @ theta = values`."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from fastlogit.optimize.curvature.whitening import whiten
from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.inference.fit import Fit


def read_constraints(fit: Fit, constraints: Any) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the values, without any constraint that follows from earlier ones."""
    if isinstance(constraints, Mapping):
        constraints = [f"{left} = {float(right):.30f}" for left, right in constraints.items()]
    if isinstance(constraints, list | tuple) and constraints and all(isinstance(each, str) for each in constraints):
        constraints = ", ".join(constraints)
    matrix, values = _from_text(fit, constraints) if isinstance(constraints, str) else _from_numbers(fit, constraints)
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
    """A multinomial term has a place for each class, and `term@class` has just one."""
    known = dict(zip(fit.names, fit.places_by_class.T)) | dict(zip(fit.threshold_names, fit.threshold_places[:, None]))
    if fit.family.k > 1:
        pairs = itertools.product(fit.model.outcome.classes[1:], fit.names)
        known |= {f"{name}@{label}": place for (label, name), place in zip(pairs, fit.places[:, None])}
    return known


def _pattern_for(name: str) -> str:
    """A name that reads as a number needs backticks, or `x = 1` would compare x with the column named 1."""
    return f"(?<=`){re.escape(name)}" if re.fullmatch(r"-?[\d.]+", name) else re.escape(name)


def _from_text(fit: Fit, text: str) -> tuple[np.ndarray, np.ndarray]:
    known = _places_by_name(fit)
    used: dict[str, str] = {}  # terms are spelled with brackets and operators, so each gets a plain alias
    present = [name for name in sorted(known, key=len, reverse=True) if name in text]
    names = "|".join(_pattern_for(name) for name in present) or "(?!)"

    def plain(match: re.Match[str]) -> str:
        if match[2]:
            return f"{float(match[2]):.30f}"
        return used.setdefault(match[1], f"_term{len(used)}")

    aliased = re.sub(rf"`?(?<![\w.])(?:({names})|(\d+\.?\d*[eE][-+]?\d+))(?![\w.\[(:@])`?", plain, text)
    # The parser would take the "= -" in "x = -1" for one operator.
    chains = [[f"({side})" for side in re.split("==?", each)] for each in aliased.split(",")]
    bracketed = [" = ".join(sides[i : i + 2]) for sides in chains for i in range(max(len(sides) - 1, 1))]
    try:
        with parser_lock():
            parsed = LinearConstraints.from_spec(bracketed, list(used.values()))
    except (FormulaicError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot read {text!r} as linear constraints on the terms {fit.names[:30]}.") from error
    rows, values = [np.zeros((0, len(fit.estimate.theta)))], []
    for weights, value in zip(parsed.constraint_matrix, parsed.constraint_values):
        involved = [(known[name], weight) for name, weight in zip(used, weights) if weight]
        rows.append(block := np.zeros((max((len(places) for places, _ in involved), default=1), rows[0].shape[1])))
        for places, weight in involved:
            block[np.arange(len(block)), places] += weight
        values += [value] * len(block)
    return np.vstack(rows), np.array(values, np.float64)
