"""When a search may stop: the Newton step d has sqrt(d' H d / objective) <= tol, and moves no row much.

The search's d comes from a model of H. If the model overstates the curvature then d is too short, and the rule
would hold too soon. So most of this module is about whether the model can be believed.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastlogit.kernels.binomial import STEEPEST
from fastlogit.objective.binomial import LINKS
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize import separation
from fastlogit.optimize.conjugate import conjugate_step
from fastlogit.optimize.curvature import Curvature, newton_step
from fastlogit.optimize.diagonal import DiagonalCurvature
from fastlogit.optimize.records import Status

if TYPE_CHECKING:
    from fastlogit.optimize.search import Search

LARGEST_MOVE = 0.1  # of any row's linear predictor, in the last step
NEARLY_THERE = 1e-4  # a relative decrement below which a large move suggests separation
BELOW_ROUNDING = 3e-7  # one below which changes in the objective are mostly rounding error
_STALE_MOVE = 0.5  # a row's curvature changes by at most exp(move)
_MOST_DRIFTS, _LEAP = 12, 8.0
_MOST_JUMPS, _OUT_OF_SIGHT = 6, 1000.0
_HUGE = 1e100
_PASSES_TO_SOLVE = 8  # about what conjugate gradients take


def _move_bound(problem: Problem, step: np.ndarray) -> float:
    """A bound on `_largest_move` that reads no rows."""
    return problem.move_bound(step) * (STEEPEST[LINKS[problem.family.link]] if problem.may_separate else 1.0)


def _largest_move(problem: Problem, point: Point, step: np.ndarray) -> float:
    """A Newton step moves separated rows by 1 in log-odds, which under another link can be very little."""
    moves = problem.rows.moves(point.theta, step)
    return max(moves.largest, moves.in_log_odds if problem.may_separate else 0.0)


def _check_range(curvature: Curvature) -> None:
    """Beside a value this large, the squares of a column's ordinary ones vanish, and its coefficient cannot move."""
    rows, stretch = curvature.problem.rows, curvature.stretch
    if stretch.all():
        return
    lowest, highest = rows.ranges
    lost = (curvature.family.split(stretch)[0] == 0).any(axis=1) & (highest - lowest > _HUGE)
    if lost.any():
        column = int(lost.argmax())
        raise ValueError(
            f"Input X contains a value too large beside the others in column {rows.name_of(column)!r}, which runs from "
            f"{lowest[column]:g} to {highest[column]:g}. Drop those rows, or fill them in."
        )


def _lost_to_rounding(search: "Search") -> bool:
    """Without an intercept nothing is centred, and a column far from zero can pass for a copy of another."""
    if search.problem.fit_intercept or getattr(search.curvature, "null_space", None) is None:
        return False
    lowest, highest = search.problem.rows.ranges
    return bool(((lowest < highest) & (highest - lowest < 1e-4 * np.abs(highest))).any())


class StoppingRule:
    def __init__(self, tol: float) -> None:
        self.tol = tol
        self.n_drifts = 0  # steps that failed only by moving a row too far
        self.n_jumps = 0
        self.n_setbacks = 0  # steps that made no progress because of rounding
        self.proved: Point | None = None  # a point known to be good, which a rough step might spoil

    def apply(self, search: "Search") -> None:
        """End the search, or leave it to go on, perhaps with a better model or step."""
        if separation.is_complete(search.problem, search.point):
            search.status = Status.SEPARATED
        elif search.settings.rough:
            if search.decrement <= self.tol:
                search.finish(Status.CONVERGED, take_step=not isinstance(search.curvature, DiagonalCurvature))
        elif self._is_close(search) and self._model_holds(search) and self._is_close(search):
            self._check_moves(search)

    def status_when_stuck(self, search: "Search") -> Status:
        """No step helps, not even with the best curvature."""
        if self.n_drifts and search.problem.may_separate:
            return Status.SEPARATED
        return Status.CONVERGED if search.decrement < BELOW_ROUNDING else Status.STALLED

    def _is_small(self, search: "Search") -> bool:
        """The first half of the rule. It also holds once the decrement has stopped falling at rounding error."""
        return search.decrement <= max(self.tol, BELOW_ROUNDING * (self.n_setbacks >= 3))

    def _is_close(self, search: "Search") -> bool:
        # Separation must be seen before rounding swallows its curvature, however fine the tolerance.
        return self._is_small(search) or (search.decrement <= NEARLY_THERE and search.problem.may_separate)

    def _model_holds(self, search: "Search") -> bool:
        """Check the search's model, and replace it if need be."""
        if isinstance(search.curvature, DiagonalCurvature):
            return self._holds_without_matrix(search, search.curvature.decrement_bound(search.point))
        if search.curvature.damped and not search.has_best_curvature:
            search.adopt_best()
        elif self._is_out_of_date(search):
            search.adopt(search.ladder.matrix(search.curvature.source, search.point))
        return not search.curvature.damped and self._is_close(search) and self._sample_can_vouch(search)

    def _is_out_of_date(self, search: "Search") -> bool:
        formed, source, point = search.curvature.point, search.curvature.source, search.point
        if formed is point:
            return False
        cheap = search.ladder.passes_for(source) < (2.5 if source is search.problem else 0.3)
        must_form, travelled = cheap or source.may_separate or not source.penalty.smooth, point.theta - formed.theta
        if _move_bound(source, travelled) <= _STALE_MOVE:
            return False
        if must_form:
            return search.pace.travelled > 0.25 or _largest_move(source, formed, travelled) > _STALE_MOVE
        # A few products with the Hessian at this point cost less than forming it.
        return conjugate_step(search.curvature, source, point, 0.2).decrement > 4 * search.step.decrement

    def _sample_can_vouch(self, search: "Search") -> bool:
        """A sample overstates curvature by at most its inflation, and only where few of its rows count.

        Those rows then move visibly. A sample may also understate it, which only a step can show.
        """
        source, slack = search.curvature.source, max(1, self.tol / NEARLY_THERE)
        if source is search.problem:
            return True
        # What the step leaves undone must be a small part of a standard error, however many rows there are.
        undone = search.pace.rate * math.sqrt(search.step.decrement / search.problem.mean_weight)
        tested = (
            search.ladder.sample_is_tested or bool(search.history.records) or search.decrement < 1e-10
        ) and undone <= 0.02 * slack
        rows, step, limit = source.rows, search.step.direction, slack * LARGEST_MOVE
        if tested and (
            source.move_bound(step) * rows.inflation <= limit or rows.inflated_move(search.point.theta, step) <= limit
        ):
            return True
        if search.pace.rate <= 0.5 and search.decrement >= BELOW_ROUNDING:
            return False
        search.adopt_best()
        return not search.curvature.damped

    def _holds_without_matrix(self, search: "Search", bound: float) -> bool:
        problem = search.problem
        # The second limit is a twentieth of a standard error, at the default tolerance.
        excess = bound / (self.tol**2 * min(search.point.value, 500**2 * problem.mean_weight))
        if excess <= 1:
            self.proved = search.point
            return True
        if excess < 1e3 and not search.own_step and search.pace.rate < 0.8:
            return False  # a few more iterations are cheaper than solving for the step
        ill_conditioned = problem.may_separate or search.hurried
        budget = max(3 * _PASSES_TO_SOLVE, search.ladder.passes_on_diagonal) if ill_conditioned else _PASSES_TO_SOLVE
        if search.ladder.passes_for(problem) < budget:
            search.adopt_best()
            return not search.curvature.damped
        if search.curvature.damped or search.pace.travelled > 0.2:
            search.adopt(search.ladder.diagonal(search.point))
        # How fast the fit has gone so far shows how much a small residual can hide.
        search.solve_for_step(1e-4 if ill_conditioned else 0.05 if len(search.history.records) < 12 else 0.01)
        return True

    def _check_moves(self, search: "Search") -> None:
        problem, point, step = search.problem, search.point, search.step.direction
        if not _move_bound(problem, step) <= LARGEST_MOVE and _largest_move(problem, point, step) > LARGEST_MOVE:
            if search.decrement <= NEARLY_THERE:
                self._follow_drift(search)
        elif self._is_small(search):
            status = Status.SEPARATED if separation.is_hidden(problem, point, search.curvature) else Status.CONVERGED
            if status is Status.CONVERGED:
                _check_range(search.curvature)
            if _lost_to_rounding(search):
                status = Status.STALLED
            search.finish(status, take_step=self.proved is not point)

    def _follow_drift(self, search: "Search") -> None:
        """A few rows hold a direction's curvature, and Newton moves them by about 1 a step.

        They may be separated, or be outliers that hide the other rows. Every second step leaps, to find out sooner.
        """
        problem, step = search.problem, search.step
        self.n_drifts, search.own_step = self.n_drifts + 1, True
        direction, moves = separation.main_part(problem, search.point, step.direction, search.curvature.means)
        unresisted = not (problem.penalty.resists(direction) & (direction != 0)).any()
        exhausted, harmless = self.n_drifts > _MOST_DRIFTS, moves.harmful <= 1e-13 * moves.largest > 0
        if unresisted and harmless and moves.harmful == 0:
            search.status = Status.SEPARATED
        elif moves.harmful <= 1e-9 * moves.largest > 0 and self._jump(
            search, direction * (_OUT_OF_SIGHT / moves.largest)
        ):
            self.n_drifts = 0
        elif (unresisted and harmless) or (exhausted and problem.may_separate):
            search.status = Status.SEPARATED
        elif exhausted and search.decrement < BELOW_ROUNDING:
            search.finish(Status.CONVERGED, take_step=False)  # it is rounding error, magnified by an extreme row
        elif self.n_drifts % 2 == 0 and problem.penalty.smooth:
            search.step = newton_step(search.point, _LEAP * step.direction, step.decrement)

    def _jump(self, search: "Search", step: np.ndarray) -> bool:
        """Move the drifting rows until they have no curvature at all. If the others then show a way on, take it."""
        if self.n_jumps >= _MOST_JUMPS:
            return False
        self.n_jumps += 1
        problem = search.problem
        there = problem.evaluate(problem.penalty.clip(search.point.theta + step))
        if there.value > search.point.value * (1 + 1e-12):
            return False
        _check_range(curvature := search.ladder.best(there))
        if curvature.step(there).decrement <= NEARLY_THERE**2 * there.value:
            return False
        search.point = search.last_evaluated = there
        search.adopt(curvature)
        return True
