"""One minimisation: the current point, the choice of method, and the stopping rule."""

import math
from collections.abc import Callable

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize import methods, separation
from fastlogit.optimize.conjugate import conjugate_step
from fastlogit.optimize.curvature import Curvature, newton_step
from fastlogit.optimize.diagonal import DiagonalCurvature
from fastlogit.optimize.ladder import Ladder, Pace
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.records import History, Outcome, Settings, Status

LARGEST_MOVE = 0.1  # of any row's linear predictor, in the last step
_FINEST_TOL = 1e-13
_NEARLY_THERE = 1e-4  # a relative decrement below which a large move suggests separation
_BELOW_ROUNDING = 3e-7  # one below which changes in the objective are mostly rounding error
_STALE_MOVE = 0.5  # a row's curvature changes by at most exp(move)
_PATIENCE = 20  # iterations
_MOST_DRIFTS, _LEAP = 12, 8.0


class Search:
    """Stops when the Newton step d has sqrt(d' H d / objective) <= tol and moves no row much; then takes d."""

    def __init__(
        self, ladder: Ladder, settings: Settings, point: Point, curvature: Curvature, history: History
    ) -> None:
        self.ladder, self.problem, self.settings, self.history = ladder, ladder.problem, settings, history
        self.tol = max(settings.tol, _FINEST_TOL)
        self.point = self.last_evaluated = point
        self.status: Status | None = None
        self.own_step = False  # whether the next step must be `self.step` itself
        self.hurried = False  # cheap steps were using up the iterations, so each must now be a true Newton step
        self.proved: Point | None = None
        self.n_drifts = self.n_setbacks = 0
        self._adopt(curvature)

    @property
    def decrement(self) -> float:
        """Relative to the objective, as `tol` is."""
        return math.sqrt(self.step.decrement / max(self.point.value, 1e-300))

    def run(self) -> None:
        self._review()
        while self.status is None:
            if self._needs_newton():
                self.step, self.own_step = conjugate_step(self.curvature, self.problem, self.point, 0.05), True
            before, method = self.point, self._method()
            method(self)
            if self.point is before and method is not methods.line_search:
                if not self._has_best_curvature and self.ladder.exact_is_affordable:
                    self._adopt(self.ladder.best(self.point))
                methods.line_search(self)
            if self.point is before:
                self._recover()

    def outcome(self) -> Outcome:
        assert self.status is not None
        return Outcome(self.point.theta, self.point.value, self.status, self.history.records)

    def _needs_newton(self) -> bool:
        has_matrix = isinstance(self.curvature, MatrixCurvature)
        exact = has_matrix and (self._has_best_curvature or not self.problem.penalty.smooth)
        return self.hurried and not (self.own_step or exact)

    def _method(self) -> Callable[["Search"], None]:
        solver = self.settings.solver
        if self.own_step or not self.problem.penalty.smooth or (solver == "auto" and self.ladder.always_exact):
            return methods.line_search
        if solver != "auto":
            return methods.lbfgs if solver == "lbfgs" else methods.trust_region
        # L-BFGS rescales the model at every step. That helps a poor model, and unsettles a good one.
        poor = self.settings.rough or isinstance(self.curvature, DiagonalCurvature)
        return methods.lbfgs if poor else methods.trust_region

    def advance(self, point: Point) -> bool:
        """Move to a better point. Return whether the method that found it should carry on."""
        curvature, method, before = self.curvature, self._method(), self.decrement
        curvature.learn(self.point, point)
        self.point = self.last_evaluated = point
        self._record(before)
        if self.status is None and len(self.history.records) >= self.settings.max_iter:
            self.status = Status.ITERATION_LIMIT
        if self.status is None:
            self._renew()
            self.n_setbacks += before < _BELOW_ROUNDING and self.decrement > 0.9 * before
            self._review()
        return (
            self.status is None
            and self.curvature is curvature
            and self._method() is method
            and not self._needs_newton()
        )

    def _record(self, decrement: float) -> None:
        if not self.history.record(self.point.value, decrement):
            self.status = self.status or Status.STOPPED

    def _adopt(self, curvature: Curvature) -> None:
        self.curvature, self.step = curvature, curvature.step(self.point)
        self.pace, self.passes_before = Pace(self.tol, self.decrement), self.history.n_passes

    def _renew(self) -> None:
        if self.ladder.always_exact or (self.n_drifts and self.decrement < 10 * _NEARLY_THERE):
            return self._adopt(self.ladder.best(self.point))
        self.step = self.curvature.step(self.point)
        self.pace.record(self.decrement, self.history.n_passes - self.passes_before)
        self.passes_before = self.history.n_passes
        if len(self.history.records) >= max(_PATIENCE, self.settings.max_iter / 5) and self.pace.is_slow:
            self.hurried = not self.settings.rough
        if (renewed := self.ladder.renewed(self.curvature, self.point, self.pace, self.hurried)) is not None:
            self._adopt(renewed)

    @property
    def _has_best_curvature(self) -> bool:
        return self.curvature.point is self.point and self.curvature.source is self.problem

    def _recover(self) -> None:
        """No step helped."""
        if not self._has_best_curvature:
            self._adopt(self.ladder.best(self.point))
            self._review()
        else:
            self.status = Status.CONVERGED if self.decrement < _BELOW_ROUNDING else Status.STALLED

    def _review(self) -> None:
        """Apply the stopping rule."""
        self.own_step = self.decrement < _BELOW_ROUNDING
        if separation.is_complete(self.problem, self.point):
            self.status = Status.SEPARATED
        elif self.settings.rough:
            if self.decrement <= self.tol:
                self._finish()
        elif self._worth_confirming() and self._confirm():
            self._check_moves()

    def _is_small(self, decrement: float) -> bool:
        """The first half of the rule. It also holds once the decrement has stopped falling at rounding error."""
        tol = _BELOW_ROUNDING if self.n_setbacks >= 3 else self.tol
        return decrement <= max(tol, self.tol) ** 2 * self.point.value

    def _worth_confirming(self) -> bool:
        # Separation must be seen before rounding swallows its curvature, however fine the tolerance.
        return self._is_small(self.step.decrement) or (self.problem.may_separate and self.decrement <= _NEARLY_THERE)

    def _confirm(self) -> bool:
        """Make sure that the step is not small merely because the model overstates the curvature."""
        if isinstance(self.curvature, DiagonalCurvature):
            return self._confirm_without_matrix(self.curvature.decrement_bound(self.point))
        if self.curvature.damped and not self._has_best_curvature:
            self._adopt(self.ladder.best(self.point))
        elif self._is_stale():
            source = self.curvature.source
            if (
                source is self.problem or self.ladder.passes_for(source) < 1 or not self.problem.penalty.smooth
            ) or conjugate_step(self.curvature, source, self.point, 0.2).decrement > 4 * self.step.decrement:
                self._adopt(self.ladder.matrix(source, self.point))
        return not self.curvature.damped and self._worth_confirming() and self._sample_can_vouch()

    def _largest_move(self, source: Problem, theta: np.ndarray, step: np.ndarray, enough: float) -> float:
        """Reads the rows only if the free bound is above `enough`."""
        bound = source.move_bound(step)
        return bound if bound <= enough else source.rows.moves(theta, step).largest

    def _is_stale(self) -> bool:
        formed = self.curvature.point
        if formed is self.point:
            return False
        if self.pace.travelled > 0.25:
            return True
        travelled = self.point.theta - formed.theta
        return self._largest_move(self.curvature.source, formed.theta, travelled, _STALE_MOVE) > _STALE_MOVE

    def _sample_can_vouch(self) -> bool:
        """A sample overstates curvature by at most its inflation, and only where few of its rows count.

        Those rows then move visibly. A sample may also understate it, which only a step can show.
        """
        source = self.curvature.source
        if source is self.problem:
            return True
        # What the step leaves undone must be a small part of a standard error, however many rows there are.
        undone = self.pace.rate * math.sqrt(self.step.decrement / self.problem.mean_weight)
        limit = LARGEST_MOVE / source.rows.inflation * max(1, self.tol / _NEARLY_THERE)
        tested = (bool(self.history.records) or self.decrement < 1e-10) and undone <= 200 * max(self.tol, _NEARLY_THERE)
        if tested and self._largest_move(source, self.point.theta, self.step.direction, limit) <= limit:
            return True
        if self.pace.rate > 0.5 or self.decrement < _BELOW_ROUNDING:
            self._adopt(self.ladder.best(self.point))
            return not self.curvature.damped and self._worth_confirming()
        return False

    def _confirm_without_matrix(self, bound: float) -> bool:
        excess = bound / min(self.tol**2 * self.point.value, (500 * self.tol) ** 2 * self.problem.mean_weight)
        if excess <= 1:
            self.proved = self.point
            return True
        if excess < 1e3 and not self.own_step and self.pace.rate < 0.8:
            return False  # a few more iterations are cheaper than solving for the step
        if self.ladder.exact_is_affordable:
            self._adopt(self.ladder.best(self.point))
            return not self.curvature.damped and self._worth_confirming()
        if self.curvature.damped or self.pace.travelled > 0.2:
            self._adopt(self.ladder.diagonal(self.point))
        accuracy = 1e-4 if self.problem.may_separate or len(self.history.records) > _PATIENCE else 1e-2
        self.step, self.own_step = conjugate_step(self.curvature, self.problem, self.point, accuracy), True
        return self._worth_confirming()

    def _check_moves(self) -> None:
        """The second half of the rule. Steps that keep failing only this half are followed to where they lead."""
        step = self.step
        if self._largest_move(self.problem, self.point.theta, step.direction, LARGEST_MOVE) <= LARGEST_MOVE:
            if self._is_small(step.decrement):
                self._finish()
        elif self.decrement <= _NEARLY_THERE:
            self.n_drifts, self.own_step = self.n_drifts + 1, True
            if self.problem.may_separate and (
                self.n_drifts > _MOST_DRIFTS or separation.is_shown_by(self.problem, self.point, step.direction)
            ):
                self.status = Status.SEPARATED
            elif self.n_drifts > _MOST_DRIFTS and self.decrement < _BELOW_ROUNDING:
                self.proved = self.point  # rounding error in the step, magnified by an extreme row
                self._finish()
            elif self.n_drifts % 2 == 0 and self.problem.penalty.smooth:
                self.step = newton_step(self.point, _LEAP * step.direction, step.decrement)

    def _finish(self) -> None:
        decrement, self.status = self.decrement, Status.CONVERGED
        if not self.settings.rough and separation.is_hidden(self.problem, self.point, self.curvature):
            self.status = Status.SEPARATED
        if self.proved is not self.point:  # a step from a diagonal model might spoil a point that is proved good
            self.point = Point(self.step.target, self.point.value - self.step.gain, self.point.gradient)
        self._record(decrement)
