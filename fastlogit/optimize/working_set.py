"""L1 on many columns: solve on those that may matter, then check the optimality of all of them."""

import math
from collections.abc import Callable

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.records import History, Settings, Status
from fastlogit.optimize.search import Search

_FEW_COLUMNS = 512
# A column may enter if its gradient is this close to its penalty. Rare sparse ones jump further, and cost less.
_NEARLY_IN_DENSE, _NEARLY_IN_SPARSE = 0.75, 0.6
# A common sparse column's gradient can still change by this much, times the root of its curvature, after a rough fit.
_LEEWAY = 0.45
_INNER_ITERATIONS = 200  # a set that needs more is taken up again in the next iteration
_MOST_ROUGH_SETS = 12
_ROUGH_TOL = 5e-2

RunSearch = Callable[[Problem, Settings, Point], Search]


def is_worthwhile(problem: Problem) -> bool:
    rows = problem.rows
    return rows.n_columns > _FEW_COLUMNS and bool(problem.penalty.l1.any()) and not rows.hessian_is_free


def minimize_by_working_sets(
    problem: Problem, settings: Settings, point: Point, history: History, run: RunSearch
) -> tuple[Point, Status]:
    """Each working set is one iteration."""
    kept, leeway = np.zeros(problem.rows.n_columns, bool), np.zeros(problem.size)
    while len(history.records) < settings.max_iter:
        wanted, complete = _choose(problem, point, leeway)
        complete |= len(history.records) >= _MOST_ROUGH_SETS
        chosen = wanted | kept
        if chosen.mean() > 0.7 and problem.rows.is_dense.all():  # a copy would save little
            chosen[:] = complete = True
        kept = chosen & complete  # from here the set only grows, so the loop cannot cycle
        tol = settings.tol if complete else max(settings.tol, _ROUGH_TOL)
        inner = Settings(settings.solver, tol, _INNER_ITERATIONS, rough=settings.rough or not complete)
        inside, theta = problem.parameters_of(chosen), np.zeros(problem.size)
        search = run(problem.select(chosen), inner, Point(point.theta[inside], point.value, point.gradient[inside]))
        outcome = search.outcome()
        theta[inside], stretch = outcome.theta, search.curvature.stretch
        if not complete:
            leeway[inside] = _LEEWAY * math.sqrt(problem.mean_weight) / np.where(stretch > 0, stretch, np.inf)
        point = search.last_evaluated if chosen.all() and not complete else problem.evaluate(theta)
        carry_on = history.record(point.value, outcome.history[0].decrement if outcome.history else 0.0)
        excess = np.abs(problem.penalty.violation(point.theta, point.gradient)) - 1e-10 * problem.penalty.l1
        unfinished = outcome.status is Status.ITERATION_LIMIT or (
            outcome.status is Status.CONVERGED and (excess[~inside] > 0).any()
        )
        if complete and not unfinished:
            return point, outcome.status
        if not carry_on:
            return point, Status.STOPPED
    return point, Status.ITERATION_LIMIT


def _choose(problem: Problem, point: Point, leeway: np.ndarray) -> tuple[np.ndarray, bool]:
    """The columns in use, and those most eager to enter. Also whether all that are eager found room."""
    penalty, split = problem.penalty, problem.family.split
    in_use = split((point.theta != 0) | (penalty.l1 == 0))[0].any(axis=1)
    allowed = np.where(point.gradient > 0, penalty.lower < 0, penalty.upper > 0)
    eagerness = split(np.abs(point.gradient) * allowed / np.maximum(penalty.l1, 1e-300))[0].max(axis=1)
    eagerness[in_use] = np.inf
    room = max(2 * int(in_use.sum()), _FEW_COLUMNS // 4)
    chosen = eagerness > np.where(problem.rows.is_dense, _NEARLY_IN_DENSE, _NEARLY_IN_SPARSE)
    within_reach = split(np.abs(point.gradient) + leeway > penalty.l1)[0].any(axis=1) & ~problem.rows.is_dense
    if chosen.sum() <= room:
        return chosen | within_reach, True
    if not problem.rows.is_dense.all():
        # The eager sparse columns hold most of the entries, so a rough fit on all is a cheap way to choose.
        rough = (eagerness[~in_use] > 1).sum() > room
        return chosen | within_reach | rough, not rough
    chosen[:] = False
    chosen[np.argpartition(eagerness, -room)[-room:]] = True
    return chosen, not (eagerness[~chosen] > 1).any()
