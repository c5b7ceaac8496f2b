"""`path`: fits along a sequence of penalties, each started from the one before."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlogit.data.schema import Schema
from fastlogit.data.vectors import as_numbers
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.penalty import Penalty, make_penalty, per_column
from fastlogit.objective.problem import Problem
from fastlogit.objective.response import check_classes
from fastlogit.objective.rows import Rows
from fastlogit.optimize.minimize import Trail, minimize
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.solving.setup import check_flag, engine_context, make_rows, make_settings, read_start
from fastlogit.solving.solve import Solution, solve_problem, warn_unless_converged

MAX_PATH_VALUES = 500_000_000


@dataclass(frozen=True, eq=False)
class Path:
    """The result of `path`. The first axis of `coefs` and `intercepts` follows `Cs`."""

    Cs: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    objectives: np.ndarray
    statuses: tuple[Status, ...]
    n_passes: float
    names: list[str] | None = field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        return all(status is Status.CONVERGED for status in self.statuses)


@dataclass
class ElasticNet:
    """The penalty `factor * (l1_ratio * |coef| + (1 - l1_ratio) / 2 * coef**2) / C`, for any C."""

    l1_ratio: float
    factor: Any = None
    bounds: Any = None

    def penalty(self, rows: Rows, C: float) -> Penalty:
        strength = per_column(1.0 if self.factor is None else self.factor, "penalty_factor", rows.n_columns) / C
        l2, l1 = (1 - self.l1_ratio) * strength, self.l1_ratio * strength
        return make_penalty(rows.family, rows.n_columns, l2, l1, self.bounds)


def path(
    X: Any,
    y: Any = None,
    l1_ratio: float = 1.0,
    Cs: Any = 100,
    *,
    family: str = "binomial",
    link: str = "logit",
    weights: Any = None,
    offset: Any = None,
    penalty_factor: Any = None,
    bounds: Any = None,
    fit_intercept: bool = True,
    start: Any = None,
    solver: str = "auto",
    tol: float = 1e-4,
    max_iter: int = 100,
    n_jobs: int | None = None,
    callback: Callable[[Iteration], object] | None = None,
    verbose: int = 0,
) -> Path:
    """Solve with `l1 = l1_ratio * penalty_factor / C` and `l2 = (1 - l1_ratio) * penalty_factor / C`, for each C.

    `Cs` is a sequence, or a count. A count spaces the values geometrically, from the largest C that leaves every
    penalised coefficient at zero up to 10,000 times that (100 times, with more columns than rows). The other
    arguments are those of `solve`. If `callback` stops a fit, the path ends with that fit.
    """
    settings, fit_intercept = make_settings(solver, tol, max_iter, callback), check_flag(fit_intercept, "fit_intercept")
    if not isinstance(l1_ratio, numbers.Real) or not 0 <= float(l1_ratio) <= 1:
        raise ValueError(f"l1_ratio must be a number from 0 to 1; got {l1_ratio!r}.")
    count = int(Cs) if isinstance(Cs, numbers.Integral) else len(Cs := read_Cs(Cs))
    rows, schema = make_rows(X, y, family, link, weights, offset, count_threads(n_jobs), verbose)
    check_classes(rows.family, rows.weights.class_totals, fit_intercept)
    check_path_size(count, rows)
    net = ElasticNet(l1_ratio, penalty_factor, bounds)
    if isinstance(Cs, numbers.Integral):
        Cs = _smallest_C(rows, net, fit_intercept) * np.geomspace(
            1, 1e4 if rows.n_rows > rows.n_columns else 1e2, count
        )
    start = read_start(start, rows, fit_intercept)
    found = dict(sorted(follow(rows, schema, net, Cs, fit_intercept, settings, start), key=lambda pair: pair[0]))
    solutions = found.values()
    for status in {solution.status for solution in solutions}:
        warn_unless_converged(status)
    return Path(
        Cs[list(found)],
        np.array([solution.coef for solution in solutions]),
        np.array([solution.intercept for solution in solutions]),
        np.array([solution.objective for solution in solutions]),
        tuple(solution.status for solution in solutions),
        rows.meter.rows_read / rows.n_rows,
        None if schema is None else schema.design_names(),
    )


def read_Cs(Cs: Any) -> np.ndarray:
    values = as_numbers(Cs, "Cs").astype(np.float64)
    if values.ndim != 1 or not len(values) or not (values > 0).all():
        raise ValueError(f"Cs must be a count, or a sequence of numbers above zero; got {Cs!r}.")
    return values


def check_path_size(n_fits: int, rows: Rows) -> None:
    if n_fits < 1:
        raise ValueError(f"Cs must be a count above zero, or a sequence of numbers; got {n_fits}.")
    if (size := n_fits * max(100, rows.n_columns * rows.family.k)) > MAX_PATH_VALUES:
        raise ValueError(f"The paths would hold {size:,} numbers, and the limit is {MAX_PATH_VALUES:,}. Use fewer Cs.")


def follow(
    rows: Rows,
    schema: Schema | None,
    net: ElasticNet,
    Cs: np.ndarray,
    fit_intercept: bool,
    settings: Settings,
    start: np.ndarray | None = None,
) -> Iterator[tuple[int, Solution]]:
    """Each C's place in `Cs` with its solution, from the strongest penalty to the weakest."""
    trail = Trail()
    for place in np.argsort(Cs, kind="stable").tolist():
        problem = Problem(rows, net.penalty(rows, Cs[place]), fit_intercept)
        solution = solve_problem(problem, settings, start, schema, trail)
        yield place, solution
        if solution.status is Status.STOPPED:
            return


def _smallest_C(rows: Rows, net: ElasticNet, fit_intercept: bool) -> float:
    """Found from the gradient once the unpenalised columns are fitted. Ridge is taken as a 0.1% lasso."""
    problem = Problem(rows, ElasticNet(1.0, net.factor, net.bounds).penalty(rows, 1.0), fit_intercept)
    if problem.penalty.smooth or not problem.penalty.l1.any():
        raise ValueError("No column has a penalty, so there is no path to follow.")
    penalty, theta = problem.penalty, problem.null_theta()
    with engine_context(problem.size):
        unpenalised = problem.family.split((penalty.l1 == 0) | (theta != 0))[0].max(axis=1)
        if unpenalised.any() or rows.has_offset:
            theta[problem.parameters_of(unpenalised)] = minimize(problem.select(unpenalised), Settings(tol=1e-8)).theta
        gradient = problem.evaluate(theta).gradient
    entering = (penalty.l1 > 0) & np.where(gradient > 0, penalty.lower < 0, penalty.upper > 0)
    strongest = np.max(np.abs(gradient[entering]) / penalty.l1[entering], initial=0)
    return max(net.l1_ratio, 1e-3) / (strongest * (1 + 1e-6) or 1.0)
