"""A panel's likelihood as a function of the coefficients alone, with the effects always at their best.

This profile likelihood has the same maximum as the whole, and its inverse Hessian is the coefficients' block of the
whole one. So all that inference does with a small problem works on it unchanged.
"""

import math

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.data.dummies import residual_design
from fastlogit.data.part import Ranges
from fastlogit.kernels.program import Program
from fastlogit.objective.derivatives import clear_faint_columns
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.panel import Panel, PanelRows
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Meter
from fastlogit.optimize.costs import Kind, Shape
from fastlogit.optimize.curvature.absorbing import AbsorbingCurvature
from fastlogit.optimize.exact import EXACT
from fastlogit.optimize.plan import Plan, Renewal, Start
from fastlogit.optimize.records import History, Settings, Status
from fastlogit.optimize.search import Search
from fastlogit.optimize.separation import LOST_CURVATURE

_LAST_STEP = 1e-4  # in standard errors. It is taken too, and leaves about its square
_MOST_DOUBLINGS = 20  # of a point that separates the rows, on the way to no loss at all
_SLIGHT_CHANGE = 1e-7  # of a row's predictor. The effects' response is then linear, to rounding error
_NO_CHANGE = 1e-11  # the same. The effects then stay as they are
_APPROACH_ITERATIONS = 30  # more are a sign of separation, which the exact search follows better


class ProfiledRows(MemoryRows):
    """The design is what the effects leave of X, and the offset is each row's whole predictor.

    So programs run with parameters of zero, once the effects have been fitted at the coefficients in question.
    """

    def __init__(self, panel: Panel, meter: Meter) -> None:
        self.panel = panel
        self._column_effects = panel.effects.copy()
        self._eta = np.zeros(panel.dummies.runs.n_rows)
        design = residual_design(panel.columns, panel.dummies.runs, self._column_effects)
        response = panel.response._replace(offset=self._eta)
        super().__init__(design, panel.family, response, panel.dummies.n_threads, meter)
        self.known_ranges = Ranges(-2 / panel.columns.scale, 2 / panel.columns.scale)
        self._whole = PanelRows(panel, meter)
        start = np.zeros(self._whole.n_columns + 1)
        null = panel.family.null_intercepts(self.weights.class_totals) - self._whole.typical_offset
        start[self.n_columns :][: panel.dummies.runs.n_groups] = null
        # Two points of the whole problem. Searches start from the best so far, whose value is finite only if its
        # effects are fitted. `_eta` is for the current one.
        self._best = Point(start, math.inf, start)
        self._current: np.ndarray | None = None
        self.is_settled = True  # whether the search for the current effects converged

    def effects_at(self, theta: np.ndarray) -> np.ndarray:
        return self._settled(theta)[self.n_columns : -1]

    def own_start(self, free: np.ndarray) -> np.ndarray:
        """Moving the coefficients and the effects together is far cheaper than fitting the effects at each step."""
        held = np.zeros(len(self._best.theta), bool)
        held[: self.n_columns] = True
        held[free] = False
        point, is_converged = _search(self._whole, self._best.theta, held, _APPROACH_ITERATIONS)
        self._column_effects[...] = self._whole.latest_effects
        self._best = point if is_converged else point._replace(value=math.inf)
        return np.append(point.theta[: self.n_columns], 0.0)

    def _settled(self, theta: np.ndarray) -> np.ndarray:
        """The whole problem's parameters, with the best effects for these coefficients."""
        p = self.n_columns
        panel = self.panel
        coef = theta[:p]
        if self._current is not None and np.abs((coef - self._current[:p]) / panel.columns.scale).sum() <= _NO_CHANGE:
            return self._current
        # To first order, the effects make up for the part of X times the change that they can explain.
        change = (coef - self._best.theta[:p]) / panel.columns.scale
        guess = np.append(self._best.theta[p:-1] - self._column_effects[:, :p] @ change, 0.0)
        self.is_settled = self._best.value < math.inf and np.abs(change).sum() <= _SLIGHT_CHANGE
        whole = np.append(coef, guess if self.is_settled else self._fit_effects(coef, guess))
        self._current = None  # in case of an interruption
        self._eta[:] = self._whole.row_terms(whole).eta
        self._current = whole
        return whole

    def _fit_effects(self, coef: np.ndarray, start: np.ndarray) -> np.ndarray:
        offset = self._whole.row_terms(np.append(coef, np.zeros(len(start)))).eta.copy()
        rows = PanelRows(self.panel.without_columns(offset), self.meter)
        point, self.is_settled = _search(rows, start, None, EXACT.max_iter)
        if self.is_settled and point.value <= self._best.value:
            self._best = point._replace(theta=np.append(coef, point.theta))
        return point.theta

    def run(self, program: Program, theta: np.ndarray) -> None:
        self._settled(theta)
        super().run(program, np.zeros(len(theta)))

    def hessian(self, theta: np.ndarray, basis: Basis, precise: bool) -> np.ndarray:
        return self.information(self._whole.row_terms(self._settled(theta)).curvature, basis)

    def information(self, weights: np.ndarray, basis: Basis) -> np.ndarray:
        """The Hessian for these curvatures of the rows. The design becomes the residuals under them."""
        effects, squares, is_solved = self.panel.project(weights, self._column_effects)
        self._column_effects[...] = effects
        self.is_settled &= is_solved
        mean_weight = self.weights.class_totals.sum() / self.n_rows
        matrix = clear_faint_columns(self.panel.residual_gram(effects, weights), mean_weight * squares)
        if matrix[-1, -1] < LOST_CURVATURE * mean_weight:  # the rows are completely separated
            matrix[:] = 0
        factors = np.append(basis.scale / self.panel.columns.scale, 1.0)
        return matrix * factors * factors[:, None]


def _search(rows: PanelRows, theta: np.ndarray, held: np.ndarray | None, max_iter: int) -> tuple[Point, bool]:
    problem = Problem(rows, Penalty(np.zeros(len(theta))), fit_intercept=False, held=held)
    point = problem.evaluate(theta)
    if point.value == math.inf:
        return point, False
    settings = Settings(tol=_LAST_STEP / math.sqrt(rows.n_rows), max_iter=max_iter, rough=True)
    plan = Plan(Shape.of(problem), settings, Start.NULL_MODEL, Kind.ABSORBING, renewal=Renewal.EVERY_STEP)
    state = Search(problem, plan, History(rows)).run(point, AbsorbingCurvature(problem, point))
    if state.status is Status.SEPARATED:
        return _at_limit(problem, state.point)
    assert isinstance(state.curvature, AbsorbingCurvature)
    return state.result, state.status is Status.CONVERGED and state.curvature.is_solved


def _at_limit(problem: Problem, point: Point) -> tuple[Point, bool]:
    """For a point that puts every row on its own side: a multiple of it that leaves no loss, if there is one."""
    further = point
    for _ in range(_MOST_DOUBLINGS):
        if further.value < LOST_CURVATURE**2 * problem.mean_weight:
            return further, True
        further = problem.evaluate(2 * further.theta)
    return point, False
