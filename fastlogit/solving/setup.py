"""From a caller's arguments to a `Problem`, and between the two layouts of the parameters."""

import contextlib
import functools
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlogit.data.inputs import as_design
from fastlogit.data.schema import Schema
from fastlogit.data.sources.detect import is_large
from fastlogit.data.vectors import as_numbers
from fastlogit.kernels.threads import single_threaded_blas
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.problem import Problem
from fastlogit.objective.response import Response, check_classes, make_family, read_offset, read_weights, read_y
from fastlogit.objective.rows import Rows
from fastlogit.optimize.records import Settings
from fastlogit.solving.columns import MAX_RESULT_VALUES, Columns, check_size
from fastlogit.solving.sources import open_source, sharded_rows

SOLVERS = ("auto", "trust-region", "lbfgs")
_TOO_SMALL_FOR_BLAS_THREADS = 64


def make_rows(
    X: Any, y: Any, family: str, link: str, weights: Any, offset: Any, n_threads: int, verbose: int = 0
) -> tuple[Rows, Schema | None]:
    if not is_large(X):
        return _memory_rows(family, link, n_threads, X, y, weights, offset)
    source = open_source(X, {"y": y, "weights": weights, "offset": offset}, n_threads, verbose)
    return sharded_rows(source, functools.partial(_memory_rows, family, link, source.n_threads), family, link)


def _memory_rows(
    family: str,
    link: str,
    n_threads: int,
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    schema: Schema | None = None,
    least_classes: int = 0,
) -> tuple[MemoryRows, Schema | None]:
    design, schema = as_design(X, n_threads, schema)
    n_rows = design.n_rows
    if not n_rows:
        raise ValueError("X has no rows.")
    y, n_classes = read_y(y, family, n_rows, n_threads)
    outcome = make_family(family, link, max(n_classes, least_classes))
    check_size(design.n_columns, outcome, MAX_RESULT_VALUES)
    weights = read_weights(weights, "weights", n_rows, n_threads)
    offset = read_offset(offset, outcome, n_rows, n_threads)
    return MemoryRows(design, outcome, Response.unchecked(outcome, y, weights, offset, n_threads), n_threads), schema


def check_response(rows: Rows, fit_intercept: bool) -> None:
    """A y of one label is a mistake. Weights that leave one class, as a small bootstrap's may, are separation."""
    totals = rows.weights.class_totals
    check_classes(rows.family, totals, fit_intercept, fitting=False)
    if np.count_nonzero(totals) == 1 and not rows.family.has_thresholds:  # each threshold needs weight on both sides
        totals = rows.total(_count_classes)[0]
    check_classes(rows.family, totals, fit_intercept)


def _count_classes(shard: MemoryRows) -> list[np.ndarray]:
    unweighted = Response.unchecked(shard.family, shard.response.y, None, None, shard.n_threads)
    return [unweighted.summary.class_totals]


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def make_settings(solver: Any, tol: Any, max_iter: Any, callback: Any = None) -> Settings:
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise ValueError(f"solver must be 'auto', 'trust-region' or 'lbfgs'; got {solver!r}.")
    if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < np.inf:
        raise ValueError(f"tol must be a finite number that is not negative; got {tol!r}.")
    if not isinstance(max_iter, numbers.Integral) or max_iter < 0:
        raise ValueError(f"max_iter must be an integer that is not negative; got {max_iter!r}.")
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function; got {callback!r}.")
    return Settings(solver, float(tol), int(max_iter), callback)


@contextlib.contextmanager
def engine_context(size: int, needs_scipy: bool = True) -> Iterator[None]:
    """BLAS at one thread, and no NumPy warnings: a trial step may overflow, and is then rejected.

    BLAS starts no threads for a small model, but SciPy's L-BFGS-B makes it start them at any size.
    """
    quiet = size < _TOO_SMALL_FOR_BLAS_THREADS and not needs_scipy
    with contextlib.nullcontext() if quiet else single_threaded_blas(), np.errstate(all="ignore"):
        yield


def to_engine(family: Family, n_columns: int, fit_intercept: bool, public: Any, name: str) -> np.ndarray:
    """Callers list each class's coefficients in turn, then any intercepts. The engine goes column by column."""
    values = as_numbers(public, name).astype(np.float64)
    n_coef = n_columns * family.k
    if values.shape != (size := n_coef + fit_intercept * family.n_intercepts,):
        layout = "the coefficients, then the intercept" if fit_intercept else "the coefficients"
        raise ValueError(f"{name} must be a vector of {size} numbers ({layout}); got shape {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    theta = np.zeros(n_coef + family.n_intercepts)
    theta[public_order(family, n_columns, fit_intercept)] = values
    return theta


def read_start(start: Any, family: Family, columns: Columns, fit_intercept: bool) -> np.ndarray | None:
    if hasattr(start, "coef"):  # a Solution
        start = np.append(start.coef, start.intercept if fit_intercept else [])
    if start is None:
        return None
    return columns.restrict(to_engine(family, columns.count, fit_intercept, start, "start"), family)


def public_order(family: Family, n_columns: int, fit_intercept: bool) -> np.ndarray:
    """For each of a caller's parameters, its place in the engine's."""
    coef, intercepts = family.split(np.arange(n_columns * family.k + family.n_intercepts))
    return np.append(coef.T, intercepts[: len(intercepts) * fit_intercept])


def centre_levels(problem: Problem, schema: Schema | None, theta: np.ndarray) -> np.ndarray:
    """Without a penalty, levels can trade any amount with the intercept, and classes with each other.

    Make them sum to zero.
    """
    theta = theta.copy()
    coef, intercepts = problem.family.split(theta)
    if problem.family.k > 1 and not problem.zero_sum:
        by_class = theta.reshape(-1, problem.family.k)
        by_class -= by_class.mean(axis=1, keepdims=True) * problem.shiftable[:, None]
    if schema is not None and problem.fit_intercept:
        for position in sorted(set(schema.levels) - penalised_columns(problem, schema)):
            seen = schema.spans[position].start + np.fromiter(schema.level_numbers[position].values(), np.int64)
            mean = coef[seen].mean(axis=0)
            coef[seen] -= mean
            intercepts += problem.family.intercept_sign * mean
    return theta


def penalised_columns(problem: Problem, schema: Schema) -> set[int]:
    """The categorical columns whose levels are held by a penalty or a bound."""
    held = problem.family.split(problem.penalty.holds)[0]
    return {
        position for position in schema.levels if held[schema.spans[position].start : schema.spans[position].stop].any()
    }
