"""The optimizer's front door: reduce the problem, and run a search or a series of them."""

from dataclasses import dataclass

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.reductions import reduced
from fastlogit.optimize.costs import Kind, Shape
from fastlogit.optimize.plan import uses_working_sets
from fastlogit.optimize.records import History, Outcome, Settings, Status
from fastlogit.optimize.search import State
from fastlogit.optimize.small import minimize_small
from fastlogit.optimize.start import Beginning, continued, first_point, search
from fastlogit.optimize.stopping import FINEST_TOL
from fastlogit.optimize.working_set import minimize_by_working_sets


@dataclass
class Trail:
    """What one fit leaves for the next, on the same rows and bounds but under another penalty."""

    problem: Problem | None = None
    point: Point | None = None
    state: State | None = None  # None after working sets, whose searches see only some of the columns
    kind: Kind | None = None  # the curvature that those needed
    theta: np.ndarray | None = None  # all that the compiled loop leaves

    def beginning_for(self, problem: Problem) -> Beginning | None:
        """None for the first fit, or if only one of the two penalties allowed a reduction."""
        last = self.problem
        if (
            last is None
            or self.point is None
            or (last.rows, last.fit_intercept) != (problem.rows, problem.fit_intercept)
        ):
            return None
        if self.state is None:
            return Beginning(problem.repenalised(self.point, last.penalty), kind=self.kind)
        return continued(self.state, problem)


def minimize(
    problem: Problem, settings: Settings, start: np.ndarray | None = None, trail: Trail | None = None
) -> Outcome:
    if settings.max_iter == 0:
        point = problem.evaluate(
            problem.penalty.clip(problem.family.neutral_theta(problem.size) if start is None else start)
        )
        return Outcome(point.theta, point.value, Status.ITERATION_LIMIT, [])
    if (reduction := reduced(problem)) is not None:
        outcome = minimize(reduction.problem, settings, None if start is None else reduction.restrict(start), trail)
        return outcome._replace(theta=reduction.expand(outcome.theta))
    settings = settings._replace(tol=max(settings.tol, FINEST_TOL))
    history = History(problem.rows, settings.callback)
    trail = trail or Trail()
    if trail.theta is not None and len(trail.theta) == problem.size:
        start = trail.theta
    if trail.point is None and (found := minimize_small(problem, settings, start, history)) is not None:
        trail.theta = found.theta
        return found
    beginning = trail.beginning_for(problem)
    trail.problem = problem
    if uses_working_sets(Shape.of(problem)):
        beginning = beginning or Beginning(first_point(problem, start))
        end, status = minimize_by_working_sets(problem, settings, beginning, history)
        trail.point = point = end.point
        trail.kind = end.kind
        trail.state = None
    else:
        trail.state = state = search(problem, settings, history, beginning or start)
        trail.point = state.point
        point = state.result
        assert state.status is not None
        status = state.status
    if status is Status.CONVERGED and problem.has_empty_class:
        status = Status.SEPARATED  # its intercept would fall for ever
    return Outcome(point.theta, point.value, status, history.records)
