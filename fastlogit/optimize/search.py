"""One minimisation: the current point, its curvature and step, and the choice of method."""

import math
from collections.abc import Callable

from fastlogit.objective.problem import Point
from fastlogit.optimize.conjugate import conjugate_step
from fastlogit.optimize.curvature import Curvature
from fastlogit.optimize.diagonal import DiagonalCurvature
from fastlogit.optimize.ladder import Ladder, Pace
from fastlogit.optimize.newton_methods import line_search, newton_cg
from fastlogit.optimize.records import History, Outcome, Settings, Status
from fastlogit.optimize.scipy_methods import lbfgs, trust_region
from fastlogit.optimize.stopping import BELOW_ROUNDING, NEARLY_THERE, StoppingRule

_FINEST_TOL = 1e-13
_DAMPED_STEPS = 5  # ordinary fits need no more
_PATIENCE = 20  # iterations


class Search:
    def __init__(
        self, ladder: Ladder, settings: Settings, point: Point, curvature: Curvature, history: History
    ) -> None:
        self.ladder, self.problem, self.settings, self.history = ladder, ladder.problem, settings, history
        self.rule = StoppingRule(max(settings.tol, _FINEST_TOL))
        self.point = self.last_evaluated = point
        self.status: Status | None = None
        self.own_step = False  # whether the next step must be `self.step` itself
        self.hurried = False  # cheap steps were using up the iterations, so each must now be a true Newton step
        self.adopt(curvature)

    @property
    def decrement(self) -> float:
        """Relative to the objective, as `tol` is."""
        return math.sqrt(self.step.decrement / max(self.point.value, 1e-300))

    @property
    def has_best_curvature(self) -> bool:
        return self.curvature.point is self.point and self.curvature.source is self.problem

    def run(self) -> None:
        """Every turn of the loop takes a step, improves the curvature to the best there is, or ends the search."""
        self._review()
        while self.status is None:
            before, method = self.point, self._method()
            method(self)
            if self.point is before and method in (lbfgs, trust_region):
                if not self.has_best_curvature and self.ladder.exact_is_affordable:
                    self.adopt_best()
                line_search(self)
            if self.point is before and self.has_best_curvature:
                self.status = self.rule.status_when_stuck(self)
            elif self.point is before:
                self.adopt_best()
                self._review()

    def outcome(self) -> Outcome:
        assert self.status is not None
        return Outcome(self.point.theta, self.point.value, self.status, self.history.records)

    def _method(self) -> Callable[["Search"], None]:
        solver, smooth = self.settings.solver, self.problem.penalty.smooth
        diagonal, at_rounding = isinstance(self.curvature, DiagonalCurvature), self.decrement < BELOW_ROUNDING
        if self.own_step:
            return line_search
        if (self.hurried or at_rounding) if diagonal else (self.hurried and smooth and not self.has_best_curvature):
            return newton_cg
        if at_rounding or not smooth or (solver == "auto" and self.ladder.always_exact):
            return line_search
        if solver == "auto":
            # L-BFGS rescales the model at every step. That helps a poor model, and unsettles a good one.
            solver = "lbfgs" if diagonal or (self.settings.rough and not self.ladder.can_adapt) else "trust-region"
        return lbfgs if solver == "lbfgs" else trust_region

    def advance(self, point: Point) -> bool:
        """Move to a better point. Return whether the method that found it should carry on."""
        curvature, method, before = self.curvature, self._method(), self.decrement
        if self.has_best_curvature and curvature.damped and len(self.history.records) >= _DAMPED_STEPS:
            # As in Levenberg and Marquardt's method, a step that gains what was promised could have been bolder.
            bold_enough = self.point.value - point.value < self.step.gain
            self.ladder.caution = min(1.0, self.ladder.caution * (4 if bold_enough else 0.25))
        if not self.ladder.always_exact:
            curvature.learn(self.point, point)
        self.point = self.last_evaluated = point
        self._record(before)
        if self.status is None and len(self.history.records) >= self.settings.max_iter:
            self.status = Status.ITERATION_LIMIT
        if self.status is None:
            self._renew()
            self.rule.n_setbacks += before < BELOW_ROUNDING and self.decrement > 0.9 * before
            self._review()
        return self.status is None and self.curvature is curvature and self._method() is method

    def finish(self, status: Status, take_step: bool) -> None:
        """The last step costs no pass: its gain is predicted."""
        decrement, self.status = self.decrement, status
        if take_step:
            self.point = Point(self.step.target, self.point.value - self.step.gain, self.point.gradient)
        self._record(decrement)

    def adopt(self, curvature: Curvature) -> None:
        self.curvature, self.step = curvature, curvature.step(self.point)
        self.pace = Pace(self.rule.tol, self.decrement, self.history.n_passes)

    def adopt_best(self) -> None:
        self.adopt(self.ladder.best(self.point))

    def solve_for_step(self, accuracy: float) -> None:
        """Replace the model's step by the true Newton step."""
        self.step, self.own_step = conjugate_step(self.curvature, self.problem, self.point, accuracy), True

    def _record(self, decrement: float) -> None:
        if not self.history.record(self.point.value, decrement):
            self.status = self.status or Status.STOPPED

    def _review(self) -> None:
        self.own_step = False
        self.rule.apply(self)

    def _renew(self) -> None:
        if self.ladder.is_tiny and not self.rule.n_drifts and self.decrement**2 < 0.1 * self.rule.tol:
            # Newton squares the decrement, so this may be the end, and so short a step has hardly changed the matrix.
            self.step = self.curvature.step(self.point)
            if self.decrement < 0.1 * self.rule.tol:
                return None
        if self.ladder.always_exact or (self.rule.n_drifts and self.decrement < 10 * NEARLY_THERE):
            return self.adopt_best()
        self.step = self.curvature.step(self.point)
        self.pace.record(self.decrement, self.history.n_passes)
        if (
            len(self.history.records) >= min(max(_PATIENCE, self.settings.max_iter / 5), 2 * _PATIENCE)
            and self.pace.is_slow
        ):
            self.hurried = not self.settings.rough
        if (renewed := self.ladder.renewed(self.curvature, self.point, self.pace, self.hurried)) is not None:
            self.adopt(renewed)
