"""L1 on many columns: solve on those that may matter, then check the optimality of all of them.

See Johnson and Guestrin, "Blitz: a principled meta-algorithm for scaling sparse optimization", 2015.
"""

import math

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.costs import COSTS, Kind
from fastlogit.optimize.records import History, Settings, Status
from fastlogit.optimize.start import Beginning, search

# A column may enter if its gradient is this close to its penalty. Rare sparse ones jump further, and cost less.
_NEARLY_IN_DENSE = 0.75
_NEARLY_IN_SPARSE = 0.5
# A common sparse column's gradient can still change by this much, times the root of its curvature, after a rough fit.
_LEEWAY = 0.6
_INNER_ITERATIONS = 100  # a set that needs more is taken up again in the next iteration
_ROUGH_TOL = 5e-2


def minimize_by_working_sets(
    problem: Problem, settings: Settings, beginning: Beginning, history: History
) -> tuple[Beginning, Status]:
    """Each working set is one iteration. A set that leaves out columns that want to enter is solved only roughly."""
    kept = np.zeros(problem.rows.n_columns, bool)
    leeway = np.zeros(problem.size)
    point = beginning.point
    kind = beginning.kind  # once one set has needed more than the diagonal, so will the next
    while not history.is_spent(settings.max_iter):
        wanted, is_complete = _choose(problem, point, leeway)
        is_complete |= len(history.records) >= COSTS.slow
        chosen = wanted | kept
        if chosen.mean() > _NEARLY_IN_DENSE and problem.rows.is_dense.all():  # a copy would save little
            chosen[:] = is_complete = True
        kept = chosen & is_complete  # from here the set only grows, so the loop cannot cycle
        tol = settings.tol if is_complete else max(settings.tol, _ROUGH_TOL)
        inner_settings = Settings(settings.solver, tol, _INNER_ITERATIONS, rough=settings.rough or not is_complete)
        inner = problem.select(chosen)
        inner_history = History(inner.rows)
        inside = problem.parameters_of(chosen)
        start = Point(point.theta[inside], point.value, point.gradient[inside])
        state = search(inner, inner_settings, inner_history, Beginning(start, kind=kind))
        kind = Kind.BY_COLUMN if state.curvature.kind is Kind.BY_COLUMN else None
        theta = np.zeros(problem.size)
        theta[inside] = state.result.theta
        if not is_complete:
            stretch = state.curvature.stretch
            leeway[inside] = _LEEWAY * math.sqrt(problem.mean_weight) / np.where(stretch > 0, stretch, np.inf)
        point = state.point if inner is problem and not is_complete else problem.evaluate(theta)
        goes_on = history.record(point.value, inner_history.records[0].decrement if inner_history.records else 0.0)
        excess = np.abs(problem.penalty.violation(point.theta, point.gradient)) - 1e-10 * problem.penalty.l1
        has_more_to_enter = state.status is Status.CONVERGED and (excess[~inside] > 0).any()
        if is_complete and not (has_more_to_enter or state.status is Status.ITERATION_LIMIT):
            assert state.status is not None
            return Beginning(point, kind=kind), state.status
        if not goes_on:
            return Beginning(point), Status.STOPPED
    return Beginning(point), Status.ITERATION_LIMIT


def _choose(problem: Problem, point: Point, leeway: np.ndarray) -> tuple[np.ndarray, bool]:
    """The columns in use, and those most eager to enter. Also whether all that are eager found room."""
    penalty = problem.penalty
    split = problem.family.split
    in_use = split((point.theta != 0) | (penalty.l1 == 0))[0].any(axis=1)
    allowed = np.where(point.gradient > 0, penalty.lower < 0, penalty.upper > 0)
    eagerness = split(np.abs(point.gradient) * allowed / np.maximum(penalty.l1, 1e-300))[0].max(axis=1)
    eagerness[in_use] = np.inf
    room = max(2 * int(in_use.sum()), COSTS.working_set_columns // 4)
    chosen = eagerness > np.where(problem.rows.is_dense, _NEARLY_IN_DENSE, _NEARLY_IN_SPARSE)
    within_reach = split(np.abs(point.gradient) + leeway > penalty.l1)[0].any(axis=1) & ~problem.rows.is_dense
    if chosen.sum() <= room:
        return chosen | within_reach, True
    if not problem.rows.is_dense.all():
        # The eager sparse columns hold most of the entries, so a rough fit on all is a cheap way to choose.
        is_rough = (eagerness[~in_use] > 1).sum() > room
        return chosen | within_reach | is_rough, not is_rough
    chosen[:] = False
    chosen[np.argpartition(eagerness, -room)[-room:]] = True
    return chosen, not (eagerness[~chosen] > 1).any()
