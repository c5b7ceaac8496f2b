"""The response with its weights and offset, checked against the family."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.vectors import (
    FEW_ROWS,
    as_array,
    as_numbers,
    as_vector,
    check_length,
    describe,
    describe_finite,
    describe_shape,
    read,
)
from fastlogit.kernels import vectors
from fastlogit.kernels.program import ONES, Program, by_row
from fastlogit.objective.binomial import LINKS, Binomial
from fastlogit.objective.family import Family
from fastlogit.objective.multinomial import Multinomial
from fastlogit.objective.ordinal import Ordinal
from fastlogit.objective.rows import Weights

MAX_CLASSES = 10_000


class Response(NamedTuple):
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    summary: Weights

    @classmethod
    def unchecked(
        cls,
        family: Family,
        y: np.ndarray,
        weights: np.ndarray | None,
        offset: np.ndarray | None,
        n_threads: int,
    ) -> "Response":
        """From vectors that are known to be valid."""
        least = largest = 1.0
        if weights is not None:
            largest, _, least, *_ = describe(weights, n_threads)
        return cls(y, weights, offset, Weights(_class_totals(family, y, weights, n_threads), least, largest))


def _class_totals(family: Family, y: np.ndarray, weights: np.ndarray | None, n_threads: int) -> np.ndarray:
    if len(y) <= FEW_ROWS and weights is None:
        if family.n_classes == 2 and y.dtype.kind == "f":  # perhaps proportions
            shares = y.astype(np.float64, copy=False)
            return np.array([(1 - shares).sum(), shares.sum()])
        return np.bincount(y.astype(np.intp, copy=False), minlength=family.n_classes).astype(np.float64)
    program = Program(len(y), 0.5)
    totals = program.sums(family.n_classes)
    stage = vectors.split_weights if family.n_classes == 2 else vectors.tally
    program.add(stage, by_row(y), ONES if weights is None else read(program, weights), totals)
    program.run(n_threads)
    return program[totals].copy()


def make_family(name: str, link: str, n_classes: int) -> Family:
    if name not in ("binomial", "multinomial", "ordinal"):
        raise ValueError(f"family must be 'binomial', 'multinomial' or 'ordinal'; got {name!r}.")
    if not isinstance(link, str) or link not in LINKS:
        raise ValueError(f"link must be 'logit', 'probit' or 'cloglog'; got {link!r}.")
    if name == "binomial":
        return Binomial(link)
    if n_classes > MAX_CLASSES:
        raise ValueError(f"y has {n_classes:,} classes, and the limit is {MAX_CLASSES:,}. Is it a measurement?")
    if name == "ordinal":
        return Ordinal(max(n_classes, 2), link)
    if link != "logit":
        raise ValueError(f"The multinomial family has only the logit link; got {link!r}.")
    return Multinomial(max(n_classes, 2))


def read_y(y: Any, family: str, n_rows: int, n_threads: int) -> tuple[np.ndarray, int]:
    """The response, and the number of classes that it implies."""
    if y is None or as_array(y).ndim == 0:
        raise ValueError(f"y must hold one value for each row; {describe_shape(y)}")
    values = as_vector(y, "y", n_rows)
    summary = describe_finite(values, "y", n_threads)
    found = f"it runs from {summary.lowest:g} to {summary.highest:g}"
    if family == "binomial" and (summary.lowest < 0 or summary.highest > 1):
        raise ValueError(f"A binomial y must lie in [0, 1], but {found}.")
    if family != "binomial" and (summary.lowest < 0 or summary.has_fractions):
        raise ValueError(f"With family={family!r}, y must hold whole-number codes from 0, but {found}.")
    return values, int(max(summary.highest, 0)) + 1


def read_weights(weights: Any, name: str, n_rows: int, n_threads: int) -> np.ndarray | None:
    if weights is None:
        return None
    values = as_vector(weights, name, n_rows)
    if describe_finite(values, name, n_threads).lowest < 0:
        raise ValueError(f"Negative values in data passed to {name}, first at row {np.argmax(values < 0)}.")
    return values


def read_offset(offset: Any, family: Family, n_rows: int, n_threads: int) -> np.ndarray | None:
    if offset is None:
        return None
    if family.k == 1:
        values = as_vector(offset, "offset", n_rows)
    else:
        values = np.ascontiguousarray(as_numbers(offset, "offset"), np.float64)
        if values.shape[1:] != (family.k,):
            raise ValueError(f"A multinomial offset needs a column for each of the {family.k} classes.")
        check_length(values, "offset", n_rows)
    describe_finite(values.ravel(), "offset", n_threads)
    return values


def check_classes(family: Family, class_totals: np.ndarray, fit_intercept: bool, fitting: bool = True) -> None:
    """Refuse a response from which the intercepts cannot be estimated."""
    totals = class_totals.tolist()
    n_present = len(totals) - totals.count(0)
    if not math.isfinite(sum(totals)):
        raise ValueError("The weights are too large to add up.")
    if not n_present:
        raise ValueError("All weights are zero: at least one must be a non-zero number.")
    if family.has_thresholds and not fit_intercept:
        raise ValueError("An ordinal model always has thresholds, so fit_intercept must be True.")
    if n_present < 2 and fitting:
        raise ValueError("The fit needs at least 2 classes with weight above zero, but y has only one class.")
    if family.has_thresholds and fitting and n_present < len(totals):
        raise ValueError(f"Ordinal class {class_totals.argmin()} has no rows with weight. Renumber the classes.")


def with_present_classes(family: Family, response: Response, n_threads: int) -> tuple[Family, Response]:
    """Renumber the classes that have weight, of which there must be two."""
    is_present = response.summary.class_totals > 0
    fewer = make_family(family.name, family.link, int(is_present.sum()))
    numbers = np.maximum(np.cumsum(is_present) - 1, 0)
    y = numbers[response.y.astype(np.intp)]
    return fewer, Response.unchecked(fewer, y, response.weights, response.offset, n_threads)
