"""The one search loop: take a step, ask for a verdict, and act on it."""

import math
from typing import NamedTuple

from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Rows
from fastlogit.optimize import methods, separation, stopping
from fastlogit.optimize.bfgs import Product, Secants
from fastlogit.optimize.conjugate import conjugate_step, true_step
from fastlogit.optimize.costs import COSTS, Kind
from fastlogit.optimize.curvature.base import Curvature, Step
from fastlogit.optimize.curvature.forming import form
from fastlogit.optimize.methods import Move
from fastlogit.optimize.plan import Method, Plan, Renewal
from fastlogit.optimize.records import History, Progress, Status
from fastlogit.optimize.stopping import Evidence, Trust, Verdict


class State(NamedTuple):
    """Where a search stands. Each action makes a new state."""

    point: Point
    curvature: Curvature
    secants: Secants  # what the steps since the curvature was formed have shown
    step: Step
    progress: Progress
    evidence: Evidence | None = None
    verdict: Verdict = Verdict.GO_ON
    status: Status | None = None  # set when the search has ended
    estimate: Point | None = None  # the point after the last step, whose gain is predicted and costs no pass
    sample: Rows | None = None  # that the search used, for the next one to use too

    @property
    def result(self) -> Point:
        return self.estimate or self.point


class Search:
    """Minimise `problem` as `plan` says. `sample` is the same problem on a sample of the rows."""

    def __init__(self, problem: Problem, plan: Plan, history: History, sample: Problem | None = None) -> None:
        self.problem = problem
        self.plan = plan
        self.settings = plan.settings
        self.history = history
        self.sample = sample

    def run(self, point: Point, curvature: Curvature, secants: Secants | None = None, rate: float = math.inf) -> State:
        """`secants` and `rate` are what an earlier search learned about this curvature."""
        state = self._judged(self._on_curvature(point, curvature, Progress(rate=rate), secants))
        state = state._replace(status=state.status or self._interruption())  # a start may have taken steps
        while state.status is None:
            match state.verdict:
                case Verdict.GO_ON:
                    state = self._descend(state)
                case Verdict.FORM_AGAIN:
                    state = self._judged(self._renewed(state, state.curvature.kind))
                case Verdict.BETTER_CURVATURE:
                    state = self._judged(self._confirmed(state))
                case Verdict.ROW_DRIFTS:
                    state = self._follow_drift(state)
                case Verdict.STUCK:
                    state = state._replace(
                        status=separation.status_without_end(self.problem, self.settings, state.progress)
                    )
                case Verdict.DONE:
                    state = self._finished(state)
        return state._replace(status=self._explained(state), sample=None if self.sample is None else self.sample.rows)

    # Steps

    def _descend(self, state: State) -> State:
        problem = self.problem
        point, curvature, _, step, progress, *_ = state
        method = Method.LINE_SEARCH if step.is_true else self.plan.method(curvature.kind, progress)
        if method is Method.LBFGS and (moved := self._descend_by_lbfgs(state)) is not state:
            return moved
        if method is Method.TRUST_REGION:
            accuracy = curvature.product_accuracy or self.plan.forcing(curvature.kind, progress)
            move = methods.trust_region(problem, point, curvature, self._product(state), accuracy, progress.radius)
            return self._after(state, move)
        if method is Method.NEWTON_CG:
            forcing = self.plan.forcing(curvature.kind, progress)
            step = conjugate_step(curvature, problem, point, forcing, self._product(state))
        # Trying a longer step pays where it costs less than the curvature, or where that was stiffened.
        may_extend = self.plan.shape.in_memory and (curvature.is_damped or not self.plan.is_adaptive)
        return self._after(state, methods.line_search(problem, step, may_extend=may_extend))

    def _product(self, state: State) -> Product:
        """The curvature's cheap stand-in for the Hessian, until the search runs late."""
        if state.progress.is_late:
            return state.curvature.exact_product(self.problem, state.point)
        return state.curvature.hessian_product(state.point, state.secants)

    def _descend_by_lbfgs(self, state: State) -> State:
        """SciPy keeps L-BFGS's memory, so it takes step after step until the search has other business."""
        curvature = state.curvature

        def accept(move: Move) -> bool:
            nonlocal state
            state = self._after(state, move)
            is_same_method = self.plan.method(curvature.kind, state.progress) is Method.LBFGS
            goes_on = state.status is None and state.verdict is Verdict.GO_ON
            return goes_on and is_same_method and state.curvature is curvature

        methods.lbfgs(self.problem, state.point, curvature, accept)
        return state

    def _after(self, state: State, move: Move | None) -> State:
        """Learn from a move, renew the curvature if that pays, and judge the new point."""
        if move is None:
            return self._judged(state._replace(progress=state.progress._replace(is_stuck=True)))
        point = move.point
        curvature = state.curvature
        self.history.record(point.value, state.progress.decrement)
        if status := self._interruption():
            return state._replace(point=point, status=status)
        if self.plan.renews_every_step(curvature.kind):
            curvature = form(curvature.kind, self.plan, self.problem, point, curvature, None, state.progress.decrement)
            secants = Secants()
        else:
            secants = curvature.learn(state.secants, state.point, point, move.whitened)
        step = curvature.step(point, secants)
        decrement, rounding = self._decrement(point, step)
        progress = state.progress.after_step(decrement, rounding, self.history, move.radius)
        progress = progress._replace(is_late=progress.is_late or self.plan.is_running_late(progress))
        state = State(point, curvature, secants, step, progress)
        if kind := self.plan.next_curvature(curvature.kind, progress, curvature.is_damped):
            state = self._renewed(state, kind)
        return self._judged(state)

    def _follow_drift(self, state: State) -> State:
        """A few rows hold a direction's curvature, and Newton moves them by only about 1 a step.

        They may be separated, or be outliers that hide the other rows. A long step shows which.
        """
        problem = self.problem
        point = state.point
        state = state._replace(progress=state.progress._replace(n_drifts=state.progress.n_drifts + 1))
        drift = separation.examine_drift(
            problem, point, state.step.direction, state.curvature, state.progress, self.settings.exact
        )
        if drift.is_separation:
            return state._replace(status=Status.SEPARATED)
        if separation.is_endless(self.settings, state.progress):
            return state._replace(status=separation.status_without_end(problem, self.settings, state.progress))
        if drift.beyond is not None:
            return self._judged(self._confirmed(state._replace(point=drift.beyond), must_form=True))
        return self._after(state, methods.line_search(problem, state.step, longest=drift.longest))

    # Curvature

    def _on_curvature(self, point: Point, curvature: Curvature, progress: Progress, secants: Secants | None) -> State:
        secants = secants or Secants()
        step = curvature.step(point, secants)
        return State(point, curvature, secants, step, progress.on_new_curvature(*self._decrement(point, step)))

    def _renewed(self, state: State, kind: Kind) -> State:
        curvature = form(
            kind, self.plan, self.problem, state.point, state.curvature, self.sample, state.progress.decrement
        )
        return self._on_curvature(state.point, curvature, state.progress, None)

    def _confirmed(self, state: State, must_form: bool = False) -> State:
        """With the exact matrix, or else with the true Newton step by conjugate gradients."""
        if kind := self.plan.confirmation(state.curvature.kind, state.progress):
            return self._renewed(state, kind)
        if must_form or state.progress.is_stuck or state.curvature.is_damped or state.progress.distance > COSTS.far:
            state = self._renewed(state, state.curvature.kind)
        step = true_step(state.curvature, self.problem, state.point)
        decrement, rounding = self._decrement(state.point, step)
        progress = state.progress._replace(decrement=decrement, at_rounding=decrement < rounding, is_stuck=False)
        return state._replace(step=step, progress=progress)

    # Verdicts

    def _interruption(self) -> Status | None:
        if self.history.is_stopped:
            return Status.STOPPED
        return Status.ITERATION_LIMIT if self.history.is_spent(self.settings.max_iter) else None

    def _decrement(self, point: Point, step: Step) -> tuple[float, float]:
        """Relative to the objective, as `tol` is; and the level below which rounding blurs a step's gain."""
        return math.sqrt(step.squared_norm / self.problem.magnitude(point)), self.problem.rounding_level(point.theta)

    def _judged(self, state: State) -> State:
        settings = self.settings
        is_fixed = self.plan.renewal is Renewal.NEVER
        if not (settings.exact or is_fixed) and separation.is_complete(self.problem, state.point):
            return state._replace(status=Status.SEPARATED)
        evidence = self._evidence(state) if stopping.is_close(state.progress, settings, self._may_separate) else None
        is_best = is_fixed or state.step.is_true or state.curvature.is_exact_at(state.point)
        return state._replace(evidence=evidence, verdict=stopping.verdict(state.progress, settings, evidence, is_best))

    @property
    def _may_separate(self) -> bool:
        return not self.settings.rough and self.problem.may_separate

    def _evidence(self, state: State) -> Evidence:
        """Each part is measured only if the verdict can turn on it."""
        problem = self.problem
        point, curvature, _, step, progress, *_ = state
        if self.settings.rough:
            return Evidence(Trust.SOUND, gap=math.inf, move=0.0)
        gap = math.inf
        if step.is_true:
            trust = Trust.SOUND if step.is_solved else Trust.NONE
        else:
            trust = curvature.trust(point, step, progress, self.plan)
        if trust is not Trust.SOUND:
            gap = curvature.duality_gap(point) / stopping.allowed_gap(
                self.settings.tol, point.value, problem.mean_weight
            )
        evidence = Evidence(trust, gap, move=math.inf)
        if not stopping.is_believed(evidence):
            return evidence
        moves = problem.moves(point.theta, step.direction, stopping.LARGEST_MOVE)
        return evidence._replace(move=moves.largest, harm=moves.harmful)

    def _explained(self, state: State) -> Status | None:
        """Thousands of separated levels can defeat a search before it shows them."""
        has_run_out = state.status is Status.ITERATION_LIMIT and state.progress.is_late
        has_failed = has_run_out or state.status is Status.STALLED
        may_be_separated = has_failed and self._may_separate and not self.settings.exact
        if may_be_separated and separation.has_separating_column(self.problem, state.point):
            return Status.SEPARATED
        return state.status

    def _finished(self, state: State) -> State:
        point = state.point
        step = state.step
        assert state.evidence is not None
        status = Status.CONVERGED
        if not (self.settings.rough or self.settings.exact):
            status = separation.final_status(self.problem, point, state.curvature, state.progress)
        # The last step goes untested, and any but Newton's own might spoil a point that is already good.
        # So might one that brings back an outlier which the curvature no longer sees.
        is_newton = state.curvature.kind.is_matrix or (step.is_true and self.problem.penalty.smooth)
        if state.evidence.trust is Trust.SOUND and is_newton and state.evidence.harm <= stopping.STALE_MOVE:
            state = state._replace(estimate=Point(step.end(), point.value - step.gain, point.gradient))
        self.history.record(state.result.value, state.progress.decrement)
        return state._replace(status=status)
