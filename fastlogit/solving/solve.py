"""`solve` and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastlogit.data.inputs import threads_for
from fastlogit.data.schema import Schema
from fastlogit.exceptions import ConvergenceWarning, SeparationWarning, warn
from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.optimize.costs import Shape
from fastlogit.optimize.minimize import Trail, minimize
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.solving.columns import searched_columns
from fastlogit.solving.setup import (
    centre_levels,
    check_flag,
    check_response,
    engine_context,
    make_rows,
    make_settings,
    read_start,
)


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`.

    Attributes
    ----------
    coef : ndarray
        Of shape (columns,), or (classes, columns) for a multinomial model.
    intercept : float or ndarray
        A float for a binomial model, one value a class for a multinomial one, and the rising thresholds for an
        ordinal one.
    objective : float
        The weighted loss plus the penalty.
    status : Status
        Why the fit ended.
    n_passes : float
        The number of rows read, over the number of rows.
    history : tuple of Iteration
        A record of each step on all the rows.
    schema : Schema or None
        Internal: a table's columns and levels, from which `names` is made.
    """

    coef: np.ndarray
    intercept: Any
    objective: float
    status: Status
    n_passes: float
    history: tuple[Iteration, ...] = field(repr=False)
    schema: Schema | None = field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        """Whether the fit reached the optimum. If not, `status` says why."""
        return self.status is Status.CONVERGED

    @property
    def n_iter(self) -> int:
        """The number of steps on all the rows."""
        return len(self.history)

    @property
    def names(self) -> list[str] | None:
        """The name of each coefficient, if X was a table."""
        return None if self.schema is None else self.schema.design_names()


def solve(
    X: Any,
    y: Any = None,
    family: str = "binomial",
    link: str = "logit",
    weights: Any = None,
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
) -> Solution:
    """Minimise `sum_i weights_i * loss_i + sum_j (l1_j * |coef_j| + l2_j / 2 * coef_j**2)`.

    Parameters
    ----------
    X : array, sparse matrix, table, Batches or Dask collection
        It is never changed, and may have no columns. `Batches` bring their own y and weights.
    y : array of shape (rows,)
        Any values in [0, 1] for the binomial family; otherwise class codes from 0.
    family : {"binomial", "multinomial", "ordinal"}, default "binomial"
        The kind of outcome.
    link : {"logit", "probit", "cloglog"}, default "logit"
        A multinomial model has only the logit.
    weights : array of shape (rows,), optional
        Multiplies each row's loss.
    offset : array, optional
        Added to each row's linear predictor. A multinomial offset has a column for each class.
    l2, l1 : float, array or dict, default 0
        The strengths of the penalties: one for all columns, one for each, or for a table some by name, which
        leaves the others at 0. A factor's name covers its levels.
    bounds : (lower, upper) or dict, optional
        Limits on the coefficients. Each side is None, a number, or one value for each column. A dict has a pair
        for some of a table's columns, as in `{"amount": (0, None)}`.
    fit_intercept : bool, default True
        The intercept is never penalised.
    start : Solution or array, optional
        An earlier result, or the coefficients followed by the intercept.
    solver : {"auto", "trust-region", "lbfgs"}, default "auto"
        All reach the same optimum.
    tol : float, default 1e-4
        Stop when the Newton step d has `sqrt(d' H d / objective) <= tol` and moves no row's predictor by over 0.1.
    max_iter : int, default 100
        The most steps to take on all the rows.
    n_jobs : int, optional
        The number of threads; None takes all that the process may use. It changes no bit of the result.
    callback : function, optional
        Gets each `Iteration`, and may raise `StopIteration` to end the fit.
    verbose : int, default 0
        1 shows a progress bar for each read of data that are not in memory.

    Returns
    -------
    Solution
        The coefficients, and how the fit ended.

    Warns
    -----
    SeparationWarning
        If there is no finite optimum.
    ConvergenceWarning
        If the fit stops short of the optimum.

    Examples
    --------
    The odds are 1 to 3 where x is 0, and 3 to 1 where it is 1, so the odds ratio is 9.

    >>> import numpy as np
    >>> import fastlogit
    >>> X = np.repeat([[0.0], [1.0]], 4, axis=0)
    >>> solution = fastlogit.solve(X, [0, 0, 0, 1, 0, 1, 1, 1])
    >>> solution.converged
    True
    >>> np.exp(solution.coef).round(2)
    array([9.])
    """
    settings = make_settings(solver, tol, max_iter, callback)
    fit_intercept = check_flag(fit_intercept, "fit_intercept")
    rows, schema = make_rows(X, y, family, link, weights, offset, threads_for(X, n_jobs), verbose)
    check_response(rows, fit_intercept)
    rows, columns = searched_columns(rows, schema, bounds)
    l2 = columns.strengths(l2, "l2", default=0.0)
    l1 = columns.strengths(l1, "l1", default=0.0)
    problem = Problem(rows, make_penalty(rows.family, rows.n_columns, l2, l1, columns.bounds), fit_intercept)
    solution = solve_problem(problem, settings, read_start(start, rows.family, columns, fit_intercept), schema)
    warn_unless_converged(solution.status)
    return replace(solution, coef=columns.expand(solution.coef))


def solve_problem(
    problem: Problem, settings: Settings, start: np.ndarray | None, schema: Schema | None, trail: Trail | None = None
) -> Solution:
    with engine_context(problem.size, needs_scipy=settings.solver != "auto" or not Shape.of(problem).is_tiny):
        theta, value, status, history = minimize(problem, settings, start, trail)
    theta = centre_levels(problem, schema, theta)
    family = problem.family
    rows = problem.rows
    coef, intercepts = family.split(theta)
    return Solution(
        coef[:, 0].copy() if family.k == 1 else coef.T.copy(),
        float(intercepts[0]) if family.has_event else intercepts.copy(),
        value,
        status,
        rows.meter.rows_read / rows.n_rows,
        tuple(history),
        schema,
    )


def warn_unless_converged(status: Status) -> None:
    if status is Status.SEPARATED:
        warn(status.message, SeparationWarning)
    elif status in (Status.ITERATION_LIMIT, Status.STALLED):
        warn(status.message, ConvergenceWarning)
