"""`solve` and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlogit.data.schema import Schema
from fastlogit.exceptions import ConvergenceWarning, SeparationWarning, warn
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.response import check_classes
from fastlogit.optimize.minimize import Trail, minimize
from fastlogit.optimize.plan import Shape
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.solving.setup import (
    centre_levels,
    check_flag,
    engine_context,
    make_rows,
    make_settings,
    read_start,
)


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`.

    `coef` has shape (columns,), or (classes, columns) for a multinomial model. `intercept` is a float for a
    binomial model, one value a class for a multinomial one, and the rising thresholds for an ordinal one.
    `n_passes` is the number of rows read, over the number of rows.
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
        return self.status is Status.CONVERGED

    @property
    def n_iter(self) -> int:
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
    y : array
        Any values in [0, 1] for the binomial family; otherwise class codes from 0.
    family : "binomial", "multinomial" or "ordinal"
    link : "logit", "probit" or "cloglog"
    weights, offset : array, optional
        One value a row. A multinomial offset has a column for each class.
    l2, l1 : float, or one for each column
    bounds : (lower, upper), optional
        Each is None, a number, or one value for each column.
    fit_intercept : bool
        The intercept is never penalised.
    start : Solution or array, optional
        An earlier result, or the coefficients followed by the intercept.
    solver : "auto", "trust-region" or "lbfgs"
    tol : float
        Stop when the Newton step d has `sqrt(d' H d / objective) <= tol` and moves no row's predictor by over 0.1.
    max_iter : int
    n_jobs : int, optional
        The number of threads. It changes no bit of the result.
    callback : function, optional
        Gets each `Iteration`, and may raise `StopIteration` to end the fit.
    verbose : int
        1 shows a progress bar for each read of data that are not in memory.
    """
    settings, fit_intercept = (
        make_settings(solver, tol, max_iter, callback),
        check_flag(fit_intercept, "fit_intercept"),
    )
    rows, schema = make_rows(X, y, family, link, weights, offset, count_threads(n_jobs), verbose)
    check_classes(rows.family, rows.weights.class_totals, fit_intercept)
    problem = Problem(rows, make_penalty(rows.family, rows.n_columns, l2, l1, bounds), fit_intercept)
    solution = solve_problem(problem, settings, read_start(start, rows, fit_intercept), schema)
    warn_unless_converged(solution.status)
    return solution


def solve_problem(
    problem: Problem, settings: Settings, start: np.ndarray | None, schema: Schema | None, trail: Trail | None = None
) -> Solution:
    with engine_context(problem.size, needs_scipy=settings.solver != "auto" or not Shape.of(problem).is_tiny):
        theta, value, status, history = minimize(problem, settings, start, trail)
    theta = centre_levels(problem, schema, theta)
    family, rows = problem.family, problem.rows
    coef, intercepts = family.split(theta)
    return Solution(
        coef[:, 0].copy() if family.k == 1 else coef.T.copy(),
        float(intercepts[0]) if family.name == "binomial" else intercepts.copy(),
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
