"""Where a search begins. Most starts are the optimum of a cheaper problem, found by a search of its own."""

import math
from typing import NamedTuple

import numpy as np

from fastlogit.objective import leverage
from fastlogit.objective.dual_ascent import dual_ascent
from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rounded_rows import in_single_precision, rounded_copy
from fastlogit.objective.row_space import in_row_space
from fastlogit.objective.rows import Rows
from fastlogit.optimize.bfgs import Secants
from fastlogit.optimize.costs import COSTS, Kind, Shape
from fastlogit.optimize.curvature.base import Curvature
from fastlogit.optimize.curvature.forming import form
from fastlogit.optimize.plan import Plan, Renewal, Start, make_plan
from fastlogit.optimize.records import History, Settings, Status
from fastlogit.optimize.search import Search, State

_ROUGH_ITERATIONS = 12
_ROUNDED = Settings(tol=2.5e-4, max_iter=30, rough=True)  # with its last step, as far as 16 bits take a fit


class Beginning(NamedTuple):
    """A point, and whatever else is known there."""

    point: Point
    sample: Rows | None = None
    hint: Curvature | None = None  # one that knows the columns' centres
    curvature: Curvature | None = None  # one that is ready for use
    kind: Kind | None = None  # or else a kind to form in place of the diagonal
    secants: Secants | None = None
    rate: float = math.inf  # of the last step that it gave


def search(problem: Problem, settings: Settings, history: History, start: np.ndarray | Beginning | None) -> State:
    """Plan a search, begin it, and run it."""
    plan = make_plan(Shape.of(problem), settings)
    may_go_by_class = not plan.curvature.is_matrix and plan.shape.suits(Kind.EIGENBASIS)
    if may_go_by_class and problem.rows.importance.max() > COSTS.most_importance:
        plan = make_plan(plan.shape._replace(has_outliers=True), settings)
    start = _from_cheaper_problem(problem, plan, history, start)
    rows = start.sample if isinstance(start, Beginning) else None
    if rows is None and plan.sample_size:
        rows = _draw_sample(problem, plan.sample_size)
    if plan.sample_size:
        plan = make_plan(plan.shape, settings, 0 if rows is None else rows.n_rows)
    if plan.curvature.is_by_class:
        problem.rows.class_pairs(None)
    if start is None and rows is not None:
        start = _from_sample(problem, plan, problem.on(rows))
    elif not isinstance(start, Beginning):
        problem.rows.expect_hessians(problem.first_basis if plan.renewal is Renewal.EVERY_STEP else None)
        start = Beginning(first_point(problem, start), rows)
    rows = start.sample or rows
    sample = None if rows is None else problem.on(rows)
    kind = _first_kind(plan, problem, sample)
    if kind is Kind.DIAGONAL and start.kind is not None and plan.shape.suits(start.kind):
        kind = start.kind
    curvature = start.curvature or form(kind, plan, problem, start.point, start.hint, sample)
    return Search(problem, plan, history, sample).run(start.point, curvature, start.secants, start.rate)


def rough_search(problem: Problem, solver: str, tol: float, start: Beginning | None = None) -> State:
    return search(problem, Settings(solver, tol, _ROUGH_ITERATIONS, rough=True), History(problem.rows), start)


def continued(state: State, problem: Problem) -> Beginning:
    """From the end of a search on the same rows under another penalty."""
    curvature = state.curvature
    point = problem.repenalised(state.point, curvature.problem.penalty)
    reused = curvature.reused_for(problem)
    return Beginning(point, state.sample, curvature, reused, rate=state.progress.rate if reused else math.inf)


def first_point(problem: Problem, start: np.ndarray | None) -> Point:
    """The given start, unless it is worse than ignoring X."""
    given = None
    if start is not None:
        given = problem.with_idle_at_rest(problem.evaluate(problem.feasible(start)))
        if given.value <= 1.1 * problem.null_value():
            return given
    point = problem.evaluate(problem.null_theta())
    if given is not None and given.value < point.value:
        return given
    if point.value == math.inf:
        raise ValueError("The objective overflows at the start: X, the weights, the offset or a bound is too large.")
    return point


def _from_cheaper_problem(
    problem: Problem, plan: Plan, history: History, given: np.ndarray | Beginning | None
) -> np.ndarray | Beginning | None:
    """A caller's own start is kept as it is. The end of a fit under another penalty is still far off."""
    if isinstance(given, np.ndarray):
        return given
    found: np.ndarray | Beginning | None = None
    match plan.start:
        case Start.ROW_SPACE if given is None:
            found = _optimum_in_row_space(problem, plan.settings)
        case Start.ROUNDED_COPY if given is None:
            found = _from_rounded_copy(problem, plan.settings)
        case Start.SINGLE_PRECISION:
            found = _from_single_precision(problem, plan.settings, history, given)
        case Start.DUAL_ASCENT:
            point = dual_ascent(problem, plan.shape.stiffness, plan.settings.tol)
            if point is not None and point.value <= problem.null_value():
                found = Beginning(problem.with_idle_at_rest(point))
    return given if found is None else found


def _first_kind(plan: Plan, problem: Problem, sample: Problem | None) -> Kind:
    """A sample that has missed an outlier would send the first step far astray."""
    if plan.curvature is not Kind.SAMPLE_MATRIX or sample is None:
        return plan.curvature
    whole, seen = (0.5 * highest - 0.5 * lowest for lowest, highest in (problem.rows.ranges, sample.rows.ranges))
    has_missed = ((seen > 0) & (whole > 30 * seen)).any()
    return Kind.MATRIX if has_missed and plan.passes_for(Kind.MATRIX) < COSTS.passes_without_matrix else plan.curvature


def _draw_sample(problem: Problem, size: int) -> Rows | None:
    """None if it lacks a class, or if it is the sample that a source kept and far too small."""
    rows = problem.rows
    sample = rows.sample(size)
    has_every_class = np.array_equal(sample.weights.class_totals > 0, rows.weights.class_totals > 0)
    return sample if has_every_class and 4 * sample.n_rows >= COSTS.sample_rows_per_parameter * problem.size else None


def _from_sample(problem: Problem, plan: Plan, sample: Problem) -> Beginning:
    # There is no use in solving a sample much more closely than it resembles the whole.
    # But the diagonal understates how far there is to go.
    has_matrix = make_plan(Shape.of(sample), _ROUNDED).curvature.is_matrix
    tol = math.sqrt((0.4 if has_matrix else 0.1) * sample.size / sample.rows.n_rows)
    state = rough_search(sample, plan.settings.solver, tol)
    if plan.draws_by_leverage and (beginning := _from_leverage_sample(problem, state)) is not None:
        return beginning
    problem.rows.expect_hessians(
        problem.basis_like(state.curvature.basis) if plan.renewal is Renewal.EVERY_STEP else None
    )
    return Beginning(first_point(problem, state.result.theta), sample.rows, state.curvature)


def _from_leverage_sample(problem: Problem, first: State) -> Beginning | None:
    """Go on from a plain sample's optimum. None if the rows are so alike that no other sample would be better."""
    theta = first.result.theta
    seen = first.curvature.problem.rows
    # A random direction whose covariance is the inverse Hessian, and which is long in any column that never varied.
    probe = first.curvature.unwhiten(np.random.default_rng(0).choice([-1.0, 1.0], problem.size))
    lowest, highest = seen.ranges
    extra = (lowest == highest) * 1e3 / np.maximum(np.abs(lowest), 1)
    probe[: len(extra)] += extra
    probe[len(extra) :] -= problem.family.intercept_sign * (extra @ lowest)
    size = min(COSTS.leverage_rows_per_parameter // 2 * problem.size, problem.rows.n_rows // COSTS.narrow)
    if (
        drawn := leverage.draw_during(lambda: first_point(problem, theta), problem.rows, seen, theta, probe, size)
    ) is None:
        return None
    point, rows = drawn
    # Newton's model is quadratic, which a rare flag's loss is far from. So the first step's model is the sample itself.
    model = leverage.TiltedProblem(problem.on(rows), point)
    state = rough_search(model, "trust-region", 3e-3, Beginning(point, hint=first.curvature))
    further = problem.evaluate(state.result.theta)
    return Beginning(further if further.value < point.value else point, rows, state.curvature)


def _from_rounded_copy(problem: Problem, settings: Settings) -> Beginning | None:
    """Get close on a 16-bit copy. Its curvature serves for the rows themselves, unless rounding has altered it."""
    if (copy := rounded_copy(problem.rows)) is None:
        return None
    rows, rounding = copy
    state = search(problem.on(rows), _ROUNDED._replace(solver=settings.solver), History(rows), None)
    point = first_point(problem, state.result.theta)
    if state.status is not Status.CONVERGED or not state.curvature.is_blind_to(rounding):
        return Beginning(point, hint=state.curvature)
    return Beginning(
        point,
        sample=state.sample,
        hint=state.curvature,
        curvature=state.curvature.reused_for(problem),
        secants=state.secants,
        rate=state.progress.rate,
    )


def _from_single_precision(
    problem: Problem, settings: Settings, history: History, given: Beginning | None
) -> Beginning | None:
    """This is most of the fit, so its steps go into the fit's own history."""
    if (rows := in_single_precision(problem.rows)) is None:
        return None
    max_iter = min(settings.max_iter, _ROUNDED.max_iter)
    rounded = settings._replace(tol=max(settings.tol, _ROUNDED.tol), max_iter=max_iter, rough=True)
    single = problem.on(rows)
    if given is not None:
        rows.class_pairs(None).set_next_rate(problem.rows.class_pairs(None))
        given = Beginning(single.evaluate(given.point.theta), hint=given.hint)
    state = search(single, rounded, history, given)
    curvature = state.curvature.reused_for(problem)
    return Beginning(first_point(problem, state.result.theta), hint=state.curvature, curvature=curvature)


def _optimum_in_row_space(problem: Problem, settings: Settings) -> np.ndarray | None:
    if (reduction := in_row_space(problem)) is None:
        return None
    small, to_columns = reduction
    finer = Settings(settings.solver, 0.1 * settings.tol, settings.max_iter, rough=True)
    return to_columns(search(small, finer, History(small.rows), None).result.theta)
