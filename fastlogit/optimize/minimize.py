"""Solve on a sample, then on a much larger one, and so on. Only the last search sees all the rows."""

import math
from dataclasses import dataclass

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.reductions import reduced
from fastlogit.objective.rounded_rows import rounded_copy
from fastlogit.objective.row_space import in_row_space
from fastlogit.objective.rows import Rows
from fastlogit.optimize import working_set
from fastlogit.optimize.curvature import Curvature
from fastlogit.optimize.ladder import Ladder
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.proximal import ProximalMatrix
from fastlogit.optimize.records import History, Outcome, Settings, Status
from fastlogit.optimize.resampling import start_by_leverage
from fastlogit.optimize.search import Search
from fastlogit.optimize.warm_start import (
    draw_sample,
    first_point,
    kept_sample,
    needs_many_passes,
    one_step,
    skimmed_start,
)

_SAMPLE_ITERATIONS = 12
_ROUNDED_TOL, _ROUNDED_ITERATIONS = 2.5e-4, 30  # with its last step, that is about as far as 16 bits take a fit


@dataclass
class Trail:
    """What one fit leaves for the next, on the same rows and bounds but under another penalty."""

    problem: Problem | None = None
    point: Point | None = None
    sample: Rows | None = None
    curvature: Curvature | None = None

    def leads_to(self, problem: Problem) -> bool:
        """Not if only one of the two penalties allowed a reduction."""
        last = self.problem
        return last is None or (last.rows is problem.rows and last.fit_intercept == problem.fit_intercept)


def minimize(
    problem: Problem, settings: Settings, start: np.ndarray | None = None, trail: Trail | None = None
) -> Outcome:
    if settings.max_iter == 0:
        return _without_iterating(problem, start)
    if (reduction := reduced(problem)) is not None:
        outcome = minimize(reduction.problem, settings, None if start is None else reduction.restrict(start), trail)
        return outcome._replace(theta=reduction.expand(outcome.theta))
    history, point = History(problem.rows, settings.callback), None
    if trail is None or not trail.leads_to(problem):
        trail = Trail()
    if trail.problem is not None and trail.point is not None:
        point, problem.basis = problem.repenalised(trail.point, trail.problem.penalty), trail.problem.basis
    elif start is None and problem.rows.is_sharded:
        start = _start_without_reading(problem, settings)
    elif start is None and not settings.rough and (by_rows := in_row_space(problem)) is not None:
        small, to_columns = by_rows
        start = to_columns(minimize(small, Settings(settings.solver, 0.1 * settings.tol, settings.max_iter)).theta)
    if working_set.is_worthwhile(problem):
        point = point or first_point(problem, start)
        point, status = working_set.minimize_by_working_sets(problem, settings, point, history, _search_from)
        trail.problem, trail.point = problem, point
        return Outcome(point.theta, point.value, status, history.records)
    is_cold = point is None and start is None
    if is_cold and needs_many_passes(problem, settings) and (copy := rounded_copy(problem.rows)):
        search = _search_by_copy(problem, settings, history, *copy)
        trail.problem, trail.point = problem, search.last_evaluated
        return search.outcome()
    return _search(problem, settings, start, history, trail, point).outcome()


def _start_without_reading(problem: Problem, settings: Settings) -> np.ndarray | None:
    if (rows := kept_sample(problem)) is None:
        return None
    sample = Problem(rows, problem.penalty, problem.fit_intercept)
    theta = minimize(sample, _rough_settings(sample, settings)).theta
    problem.basis = problem.basis_about(sample.basis.centre)
    return theta


def _rough_settings(sample: Problem, settings: Settings) -> Settings:
    """There is no use in solving a sample much more closely than it resembles the whole."""
    return Settings(settings.solver, math.sqrt(0.1 * sample.size / sample.rows.n_rows), _SAMPLE_ITERATIONS, rough=True)


def _search_from(problem: Problem, settings: Settings, point: Point) -> Search:
    return _search(problem, settings, None, History(problem.rows), Trail(), point)


def _without_iterating(problem: Problem, start: np.ndarray | None) -> Outcome:
    if start is None:
        start = problem.null_theta() if problem.family.name == "ordinal" else np.zeros(problem.size)
    point = problem.evaluate(problem.penalty.clip(start))
    return Outcome(point.theta, point.value, Status.ITERATION_LIMIT, [])


def _search(
    problem: Problem,
    settings: Settings,
    start: np.ndarray | None,
    history: History,
    trail: Trail,
    point: Point | None = None,
) -> Search:
    """From `point` if it is given, or else from `start`, or else from a sample's optimum."""
    trail.sample = trail.sample or draw_sample(problem, settings.tol, point is None and start is None)
    sample = None if trail.sample is None else Problem(trail.sample, problem.penalty, problem.fit_intercept)
    ladder = Ladder(problem, sample)
    ladder.sample_is_tested = trail.curvature is not None and trail.curvature.source.rows is trail.sample
    if problem.rows.hessian_is_free:
        problem.rows.expect_hessians(problem.basis)
    if point is not None:
        curvature = _inherited(trail.curvature, ladder)
    elif sample is None or start is not None:
        point, curvature = first_point(problem, start), None
    else:
        point, curvature = _start_from_sample(problem, sample, ladder, settings)
    search = Search(ladder, settings, point, curvature or ladder.first(point), history)
    search.run()
    trail.sample = None if ladder.sample is None else ladder.sample.rows
    trail.problem, trail.point, trail.curvature = problem, search.last_evaluated, search.curvature
    return search


def _search_by_copy(problem: Problem, settings: Settings, history: History, copy: Rows, step: np.ndarray) -> Search:
    """Get close on a rounded copy, and finish on the rows themselves; with the copy's curvature, if that will do."""
    rough = Settings(settings.solver, _ROUNDED_TOL, _ROUNDED_ITERATIONS, rough=True)
    nearly = _search(Problem(copy, problem.penalty, problem.fit_intercept), rough, None, History(copy), Trail())
    model = nearly.curvature
    if not (isinstance(model, MatrixCurvature) and model.is_blind_to(step)):
        return _search(problem, settings, nearly.point.theta, history, Trail())
    ladder, point = Ladder(problem, model.source), first_point(problem, nearly.point.theta)
    ladder.sample_is_tested, model.problem = nearly.status is Status.CONVERGED, problem
    search = Search(ladder, settings, point, model, history)
    search.run()
    return search


def _start_from_sample(
    problem: Problem, sample: Problem, ladder: Ladder, settings: Settings
) -> tuple[Point, Curvature | None]:
    if ladder.can_adapt:
        start, matrix = one_step(sample, ladder)
        point = first_point(problem, start)
        return point, matrix.adapted(problem, point)
    search = _search(sample, _rough_settings(sample, settings), None, History(sample.rows), Trail())
    ladder.precise |= search.ladder.precise and not search.ladder.always_exact
    if (by_leverage := start_by_leverage(problem, search)) is not None:
        point, ladder.sample = by_leverage
        return point, None
    return first_point(problem, skimmed_start(problem, settings.tol, search.point.theta, search.curvature)), None


def _inherited(curvature: Curvature | None, ladder: Ladder) -> Curvature | None:
    """The last fit's matrix under this fit's penalty, where that saves forming one."""
    problem = ladder.problem
    if not isinstance(curvature, ProximalMatrix) or problem.penalty.smooth or ladder.always_exact or curvature.damped:
        return None
    if (curvature.problem.penalty.l2 > 100 * problem.penalty.l2).any():  # taking that much off would cancel
        return None
    curvature.repenalise(problem, problem if curvature.source is curvature.problem else ladder.sample or problem)
    return curvature
