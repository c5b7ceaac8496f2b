"""`path`: fits along a sequence of penalties, each started from the one before."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastlogit.data.schema import Schema
from fastlogit.data.vectors import as_numbers
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.penalty import Penalty, make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.rows import Rows
from fastlogit.optimize.minimize import Trail, minimize
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.solving.columns import MAX_RESULT_VALUES, Columns, column_scales, searched_columns
from fastlogit.solving.setup import check_flag, check_response, engine_context, make_rows, make_settings, read_start
from fastlogit.solving.solve import Solution, solve_problem, warn_unless_converged

_MOST_DECADES = 60  # of C. Under a ridge that covers columns whose units differ by 1e28
_UNPENALISED_ITERATIONS = 20  # by then the loss has all but stopped falling, even if the classes are separated


@dataclass(frozen=True, eq=False)
class Path:
    """The result of `path`.

    Attributes
    ----------
    Cs : ndarray of shape (fits,)
        The inverse of each fit's penalty.
    coefs : ndarray
        Of shape (fits, columns), or (fits, classes, columns) for a multinomial model.
    intercepts : ndarray
        Each fit's `Solution.intercept`, along the first axis.
    objectives : ndarray of shape (fits,)
        Each fit's weighted loss plus its penalty.
    statuses : tuple of Status
        Why each fit ended.
    n_passes : float
        The number of rows read for the whole path, over the number of rows.
    names : list of str or None
        The name of each coefficient, if X was a table.
    """

    Cs: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    objectives: np.ndarray
    statuses: tuple[Status, ...]
    n_passes: float
    names: list[str] | None = field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        """Whether every fit reached its optimum."""
        return all(status is Status.CONVERGED for status in self.statuses)


@dataclass
class ElasticNet:
    """The penalty `factor * (l1_ratio * |b| + (1 - l1_ratio) / 2 * b**2) / C`, for any C. b is `coef * scale`."""

    l1_ratio: float
    factor: Any  # a number, or one for each searched column
    bounds: Any
    scale: Any = 1.0  # a number, or one for each searched column

    @classmethod
    def of(cls, l1_ratio: float, penalty_factor: Any, columns: Columns) -> "ElasticNet":
        """From the caller's `penalty_factor`."""
        factor = 1.0 if penalty_factor is None else columns.strengths(penalty_factor, "penalty_factor", default=1.0)
        return cls(l1_ratio, factor, columns.bounds, 1.0 if columns.scales is None else columns.scales)

    def penalty(self, rows: Rows, C: float) -> Penalty:
        strength = self.factor / C
        l2 = (1 - self.l1_ratio) * strength * self.scale**2
        l1 = self.l1_ratio * strength * self.scale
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
    standardize: bool = False,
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

    Parameters
    ----------
    X, y
        As in `solve`.
    l1_ratio : float, default 1
        From 0 (ridge) to 1 (lasso).
    Cs : int or sequence, default 100
        A count spaces that many values geometrically. They run from the largest C that leaves every penalised
        coefficient at zero to one where the fit has stopped improving.
    family, link, weights, offset
        As in `solve`.
    penalty_factor : array or dict, optional
        Multiplies each column's penalty. A dict names some of a table's columns, and leaves the others at 1.
    standardize : bool, default False
        Penalise each numeric column as if it were scaled to unit variance. The coefficients keep their units.
    bounds, fit_intercept, start, solver, tol, max_iter, n_jobs, verbose
        As in `solve`.
    callback : function, optional
        Gets each `Iteration` of each fit. If it raises `StopIteration`, the path ends with that fit.

    Returns
    -------
    Path
        The fits, in the order of `Cs`.

    Examples
    --------
    >>> import numpy as np
    >>> import fastlogit
    >>> X = np.repeat([[0.0], [1.0]], 4, axis=0)
    >>> found = fastlogit.path(X, [0, 0, 0, 1, 0, 1, 1, 1], Cs=[0.5, 2, np.inf])
    >>> np.exp(found.coefs[:, 0]).round(2)  # the odds ratio, as the penalty weakens
    array([1.  , 2.78, 9.  ])
    """
    settings = make_settings(solver, tol, max_iter, callback)
    fit_intercept = check_flag(fit_intercept, "fit_intercept")
    standardize = check_flag(standardize, "standardize")
    if not isinstance(l1_ratio, numbers.Real) or not 0 <= float(l1_ratio) <= 1:
        raise ValueError(f"l1_ratio must be a number from 0 to 1; got {l1_ratio!r}.")
    count = int(Cs) if isinstance(Cs, numbers.Integral) else len(Cs := read_Cs(Cs))
    rows, schema = make_rows(X, y, family, link, weights, offset, count_threads(n_jobs), verbose)
    check_response(rows, fit_intercept)
    rows, columns = searched_columns(rows, schema, bounds)
    check_path_size(count, columns.count * rows.family.k)
    if standardize:
        columns = columns.standardized(column_scales(rows))
    net = ElasticNet.of(l1_ratio, penalty_factor, columns)
    start = read_start(start, rows.family, columns, fit_intercept)
    if isinstance(Cs, numbers.Integral):
        smallest = _smallest_C(rows, net, fit_intercept)
        largest = _largest_C(rows, net, fit_intercept, settings, smallest) if count > 1 else smallest
        Cs = np.geomspace(smallest, largest, count)
    found = dict(sorted(follow(rows, schema, net, Cs, fit_intercept, settings, start), key=lambda pair: pair[0]))
    solutions = found.values()
    for status in {solution.status for solution in solutions}:
        warn_unless_converged(status)
    return Path(
        Cs[list(found)],
        columns.expand(np.array([solution.coef for solution in solutions])),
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


def check_path_size(n_fits: int, n_coefficients: int) -> None:
    if n_fits < 1:
        raise ValueError(f"Cs must be a count above zero, or a sequence of numbers; got {n_fits}.")
    if (size := n_fits * max(100, n_coefficients)) > MAX_RESULT_VALUES:
        raise ValueError(
            f"The paths would hold {size:,} numbers, and the limit is {MAX_RESULT_VALUES:,}. Use fewer Cs."
        )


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
    problem = Problem(rows, replace(net, l1_ratio=1.0).penalty(rows, 1.0), fit_intercept)
    if problem.penalty.smooth or not problem.penalty.l1.any():
        raise ValueError("No column has a penalty, so there is no path to follow.")
    penalty = problem.penalty
    theta = problem.null_theta()
    with engine_context(problem.size):
        unpenalised = problem.family.split((penalty.l1 == 0) | (theta != 0))[0].max(axis=1)
        if unpenalised.any() or rows.has_offset:
            theta[problem.parameters_of(unpenalised)] = minimize(problem.select(unpenalised), Settings(tol=1e-8)).theta
        gradient = problem.evaluate(theta).gradient
    entering = (penalty.l1 > 0) & np.where(gradient > 0, penalty.lower < 0, penalty.upper > 0)
    strongest = np.max(np.abs(gradient[entering]) / penalty.l1[entering], initial=0)
    return max(net.l1_ratio, 1e-3) / (strongest * (1 + 1e-6) or 1.0)


def _largest_C(rows: Rows, net: ElasticNet, fit_intercept: bool, settings: Settings, smallest: float) -> float:
    """Raise C tenfold at a time, until the loss is nearly as low as with no penalty.

    A small gain from one C to the next would not do as a sign: between two columns in very different units, the
    loss stays flat for decades. With no more rows than columns the loss falls to zero, and the last part of that
    fall only fits noise, so the path ends sooner.
    """
    is_tall = rows.n_rows > rows.n_columns
    least_decades = 4 if is_tall else 2
    saturated_share = 1e-3 if is_tall else 0.1  # of the first loss: below it, all the rows are as good as fitted
    remaining_share = 1e-4 if is_tall else 0.1  # of the whole fall in the loss
    settings = settings._replace(callback=None)
    Cs = smallest * 10.0 ** np.arange(_MOST_DECADES + 1)
    least_loss = None
    for decade, solution in follow(rows, None, net, Cs, fit_intercept, settings):
        theta = np.append(solution.coef.T, solution.intercept)
        loss = solution.objective - net.penalty(rows, Cs[decade]).value(theta)
        if decade == 0:
            first_loss = loss
        if decade < least_decades:
            continue
        if solution.status in (Status.ITERATION_LIMIT, Status.STALLED):
            return Cs[max(decade - 1, least_decades)]
        if loss <= saturated_share * first_loss:
            break
        if least_loss is None:
            unpenalised = Problem(rows, net.penalty(rows, np.inf), fit_intercept)
            briefly = settings._replace(max_iter=_UNPENALISED_ITERATIONS)
            least_loss = solve_problem(unpenalised, briefly, theta, None).objective
        error_of_fits = max(settings.tol**2, 1e-12) * first_loss
        if loss - least_loss <= remaining_share * (first_loss - least_loss) + error_of_fits:
            break
    return Cs[decade]
