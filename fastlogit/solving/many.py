"""`solve_many` and its result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlogit.data.grouping import Grouping, encode_groups
from fastlogit.data.inputs import as_design
from fastlogit.data.matrix import as_matrix, as_readable
from fastlogit.data.schema import Schema
from fastlogit.data.sources.detect import is_large
from fastlogit.data.vectors import as_array, as_numbers, check_length, readable
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.penalty import Penalty, make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.response import (
    Response,
    check_classes,
    make_family,
    read_offset,
    read_weights,
    read_y,
    with_present_classes,
)
from fastlogit.optimize import batches, small
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.solving.columns import MAX_RESULT_VALUES, Columns, check_size
from fastlogit.solving.names import bounds_by_position
from fastlogit.solving.setup import check_flag, engine_context, make_settings, read_start
from fastlogit.solving.solve import Solution, solve_problem
from fastlogit.solving.tally import Tally


@dataclass(frozen=True, eq=False)
class Solutions:
    """The result of `solve_many`. The first axis of each array is the fit.

    Attributes
    ----------
    coef : ndarray
        Of shape (fits, columns), or (fits, classes, columns) for a multinomial model.
    intercept : ndarray
        Of shape (fits,) for a binomial model. Otherwise each fit has a row, as in `Solution`.
    objective : ndarray
        The weighted loss plus the penalty.
    status : ndarray of Status
        Why each fit ended. The figures of one that `FAILED` are NaN.
    n_iter : ndarray of int
        The number of steps.
    groups : ndarray or None
        The label of each fit's group, in sorted order.
    schema : Schema or None
        Internal: a table's columns and levels, from which `names` is made.
    """

    coef: np.ndarray
    intercept: np.ndarray
    objective: np.ndarray
    status: np.ndarray
    n_iter: np.ndarray
    groups: np.ndarray | None = None
    schema: Schema | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.status)

    @property
    def converged(self) -> np.ndarray:
        """Whether each fit reached its optimum. If not, `status` says why."""
        return self.status == Status.CONVERGED

    @property
    def names(self) -> list[str] | None:
        """The name of each coefficient, if X was a table."""
        return None if self.schema is None else self.schema.design_names()


def solve_many(
    X: Any,
    y: Any,
    groups: Any = None,
    weights: Any = None,
    *,
    family: str = "binomial",
    link: str = "logit",
    offset: Any = None,
    l2: Any = 0.0,
    l1: Any = 0.0,
    bounds: Any = None,
    fit_intercept: bool = True,
    start: Any = None,
    solver: str = "auto",
    tol: float = 1e-4,
    max_iter: int = 100,
    n_jobs: int | None = None,
    callback: Callable[[Iteration], object] | None = None,
    verbose: int = 0,
) -> Solutions:
    """`solve` for each group of rows, each column of `y`, or each column of `weights`.

    Parameters
    ----------
    X : array, sparse matrix or table
        It is never changed, and must be in memory.
    y : array of shape (rows,) or (rows, fits)
        As in `solve`.
    groups : array of shape (rows,), optional
        Each row's label. Rows may come in any order. `y` and `weights` must then be vectors.
    weights : array of shape (rows,) or (rows, fits), optional
        Multiplies each row's loss. For a bootstrap, a column has the times that each row was drawn. If `y` has
        columns too, they are paired.
    family, link, offset, l2, l1, bounds, fit_intercept, start, solver, tol, max_iter
        As in `solve`, and the same for every fit.
    n_jobs : int, optional
        The number of threads; None takes all that the process may use. It changes no bit of the result.
    callback : function, optional
        Gets each `Iteration` of each fit, so the fits then run one at a time. `StopIteration` ends one fit.
    verbose : int, default 0
        1 shows a progress bar.

    Returns
    -------
    Solutions
        Each fit's coefficients and status. One that fails spoils no other.

    Warns
    -----
    SeparationWarning or ConvergenceWarning
        Once, with the number of fits of each status, unless all converged. A fit of one class is separated.

    Examples
    --------
    >>> import numpy as np
    >>> import fastlogit
    >>> X = np.tile(np.repeat([[0.0], [1.0]], 4, axis=0), (2, 1))
    >>> y = [0, 0, 0, 1, 0, 1, 1, 1] + [0, 0, 1, 1, 0, 1, 1, 1]
    >>> found = fastlogit.solve_many(X, y, groups=["north"] * 8 + ["south"] * 8)
    >>> found.groups.tolist()
    ['north', 'south']
    >>> np.exp(found.coef).round(2)
    array([[9.],
           [3.]])
    """
    settings = make_settings(solver, tol, max_iter, callback)
    fit_intercept = check_flag(fit_intercept, "fit_intercept")
    fits = _Fits(X, y, groups, weights, offset, family, link, count_threads(n_jobs))
    outcome = fits.family
    check_classes(outcome, np.ones(outcome.n_classes), fit_intercept)
    columns = Columns(fits.design.n_columns, fits.schema, None, bounds_by_position(bounds, fits.schema))
    l2 = columns.strengths(l2, "l2", default=0.0)
    l1 = columns.strengths(l1, "l1", default=0.0)
    penalty = make_penalty(outcome, columns.count, l2, l1, columns.bounds)
    first = read_start(start, outcome, columns, fit_intercept)

    with Tally(fits.count, verbose) as tally:
        found = fits.blank_solutions(tally.status)
        if small.takes(outcome, penalty, settings) and callback is None:
            for numbers, results in fits.by_loop(small.Loop(outcome, penalty.l2, fit_intercept, settings), first):
                found.intercept[numbers] = results.theta[:, 0]
                found.coef[numbers] = results.theta[:, 1:]
                found.objective[numbers] = results.objective
                found.n_iter[numbers] = results.n_steps
                tally.end(numbers[results.is_done], Status.CONVERGED)
                if fit_intercept:
                    is_pure = results.has_one_class
                    _set_one_class(found, numbers[is_pure], results.has_events[is_pure], outcome)
                    tally.end(numbers[is_pure], Status.SEPARATED)
        with engine_context(len(penalty.l2), needs_scipy=len(tally.waiting) > 0):
            for number in tally.waiting:
                found.coef[number] = found.intercept[number] = found.objective[number] = np.nan
                with tally.trying(number):
                    one = _search(fits.rows_of(number), penalty, fit_intercept, settings, first, fits.schema)
                    found.coef[number] = one.coef
                    found.intercept[number] = one.intercept
                    found.objective[number] = one.objective
                    found.n_iter[number] = one.n_iter
                    tally.end(number, one.status)
    tally.warn("The coefficients of a separated fit were stopped at finite values, whose size means nothing.")
    return found


def _set_one_class(found: Solutions, numbers: np.ndarray, has_events: np.ndarray, family: Family) -> None:
    """Where the search would end: the intercept alone leaves the other class no probability."""
    low, high = (family.null_intercepts(totals)[0] for totals in np.eye(2))
    found.intercept[numbers] = np.where(has_events, high, low)
    found.coef[numbers] = 0
    found.objective[numbers] = 0


class _Fits:
    """The data of every fit, checked. `y` and `weights` are each a vector, or have a column for each fit."""

    def __init__(
        self, X: Any, y: Any, groups: Any, weights: Any, offset: Any, family: str, link: str, n_threads: int
    ) -> None:
        if is_large(X):
            raise TypeError("solve_many needs X in memory. For batches or Dask, call solve for each fit.")
        self.n_threads = n_threads
        self.design, self.schema = as_design(X, n_threads)
        n_rows = self.design.n_rows
        if not n_rows:
            raise ValueError("X has no rows.")
        self.y, n_classes = _read_outcomes(y, family, n_rows, n_threads)
        self.family = make_family(family, link, n_classes)
        self.weights = _read_weights(weights, n_rows, n_threads)
        self.offset = read_offset(offset, self.family, n_rows, n_threads)
        self.labels: np.ndarray | None = None
        self.grouping: Grouping | None = None
        counts = {each.shape[1] for each in (self.y, self.weights) if each is not None and each.ndim == 2}
        if groups is not None:
            if counts:
                raise ValueError("With groups, y and weights must be vectors. Call solve_many for each column.")
            self.labels, codes = encode_groups(groups, n_threads)
            check_length(codes, "groups", n_rows)
            self.grouping = Grouping.of(codes, len(self.labels), n_threads)
            counts = {len(self.labels)}
        if not counts:
            raise ValueError(
                "solve_many needs groups, or a y or weights with a column for each fit. For one, use solve."
            )
        if len(counts) > 1:
            raise ValueError(f"y and weights must have as many columns as each other; got {sorted(counts)}.")
        (self.count,) = counts
        check_size(self.design.n_columns, self.family)
        check_size(self.count * (self.design.n_columns + 1), self.family, MAX_RESULT_VALUES)
        self.design.check_finite(n_threads)

    def blank_solutions(self, status: np.ndarray) -> Solutions:
        family = self.family
        classes = () if family.k == 1 else (family.k,)
        intercepts = () if family.name == "binomial" else (family.n_intercepts,)
        return Solutions(
            coef=np.empty((self.count, *classes, self.design.n_columns)),
            intercept=np.empty((self.count, *intercepts)),
            objective=np.empty(self.count),
            status=status,
            n_iter=np.zeros(self.count, np.int64),
            groups=self.labels,
            schema=self.schema,
        )

    def rows_of(self, number: int) -> MemoryRows:
        design = self.design
        vectors = [_columns(self.y, number), _columns(self.weights, number), self.offset]
        if self.grouping is not None:
            rows = self.grouping.rows_of(number)
            design = design.take(rows, self.n_threads)
            vectors = [None if vector is None else vector[rows] for vector in vectors]
        y, weights, offset = (None if vector is None else readable(vector) for vector in vectors)
        assert y is not None
        response = Response.unchecked(self.family, y, weights, offset, self.n_threads)
        return MemoryRows(design, self.family, response, self.n_threads)

    def by_loop(self, loop: small.Loop, start: np.ndarray | None) -> Iterator[batches.Batch]:
        """Try the compiled loop on the fits that are small enough."""
        start = None if start is None else small.intercept_first(start)
        if self.grouping is not None:
            response = Response.unchecked(self.family, self.y, self.weights, self.offset, self.n_threads)
            rows = MemoryRows(self.design, self.family, response, self.n_threads)
            yield from batches.fit_groups(loop, rows, self.grouping, start)
        elif batches.can_share(self.design.n_rows, loop):
            yield from self._sharing_columns(loop, start)

    def _sharing_columns(self, loop: small.Loop, start: np.ndarray | None) -> Iterator[batches.Batch]:
        """Resamples start from the fit of all the rows. Outcomes need only its copy of X, so it gets no events."""
        n_rows = self.design.n_rows
        X = as_readable(as_matrix(self.design, self.n_threads))
        y = self.y.astype(np.float64) if self.y.ndim == 1 else np.zeros(n_rows)
        offset = small.as_floats(self.offset)
        shared = loop.fit_one(X, y, None, offset, start)
        if shared.results.is_done:
            start = shared.results.theta
        for span in batches.spans(self.count, n_rows, self.n_threads):
            numbers = np.arange(span.start, span.stop)
            vectors = _columns(self.y, span), _columns(self.weights, span), offset, start
            yield batches.Batch(numbers, batches.fit_sharing(loop, shared, len(numbers), vectors, self.n_threads))


def _columns(values: np.ndarray | None, fits: int | slice) -> np.ndarray | None:
    return values if values is None or values.ndim == 1 else values[:, fits]


def _read_outcomes(y: Any, family: str, n_rows: int, n_threads: int) -> tuple[np.ndarray, int]:
    if as_array(y).ndim != 2:
        return read_y(y, family, n_rows, n_threads)
    values = as_numbers(y, "y")
    found = _check_columns(values, "y", n_rows, lambda some: read_y(some, family, len(some), n_threads)[1])
    return values, max(found, default=2)


def _read_weights(weights: Any, n_rows: int, n_threads: int) -> np.ndarray | None:
    if as_array(weights).ndim != 2:
        return read_weights(weights, "weights", n_rows, n_threads)
    values = as_numbers(weights, "weights")
    _check_columns(values, "weights", n_rows, lambda some: read_weights(some, "weights", len(some), n_threads) is None)
    return values


def _check_columns(values: np.ndarray, name: str, n_rows: int, check: Callable[[np.ndarray], int]) -> list[int]:
    """What a vector's `check` returns for each batch of columns. An error names the column at fault."""
    check_length(values, name, n_rows)
    try:
        return [check(values[:, span].ravel("K")) for span in batches.spans(values.shape[1], n_rows, 1)]
    except ValueError:
        for number, column in enumerate(values.T):
            try:
                check(column)
            except ValueError as error:
                raise ValueError(f"In column {number} of {name}: {error}") from None
        raise


def _search(
    rows: MemoryRows,
    penalty: Penalty,
    fit_intercept: bool,
    settings: Settings,
    start: np.ndarray | None,
    schema: Schema | None,
) -> Solution:
    totals = rows.weights.class_totals
    check_classes(rows.family, totals, fit_intercept, fitting=False)
    if rows.family.has_thresholds and not totals.all():
        return _search_with_empty_classes(rows, penalty, settings, schema)
    return solve_problem(Problem(rows, penalty, fit_intercept), settings, start, schema)


def _search_with_empty_classes(
    rows: MemoryRows, penalty: Penalty, settings: Settings, schema: Schema | None
) -> Solution:
    """The limit of an ordinal model: an empty class's thresholds meet, or are infinite if it is at an end."""
    is_present = rows.weights.class_totals > 0
    n_present = np.count_nonzero(is_present)
    if n_present == 1:
        coef = penalty.clip(np.zeros(len(penalty.l2)))
        found = Solution(coef[: rows.n_columns], [], penalty.value(coef), Status.SEPARATED, 0.0, ())
    else:
        family, response = with_present_classes(rows.family, rows.response, rows.n_threads)
        fewer = MemoryRows(rows.design, family, response, rows.n_threads)
        problem = Problem(fewer, penalty.select(slice(rows.n_columns + n_present - 1)), fit_intercept=True)
        found = solve_problem(problem, settings, None, schema)
    thresholds = np.concatenate([[-np.inf], found.intercept, [np.inf]])[np.cumsum(is_present)[:-1]]
    status = Status.SEPARATED if found.converged else found.status
    return Solution(found.coef, thresholds, found.objective, status, found.n_passes, found.history)
