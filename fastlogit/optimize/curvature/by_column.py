"""The Hessian held as X's own columns, with a curvature for each row. It suits L1 on sparse columns."""

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.kernels import coordinates
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize import stopping
from fastlogit.optimize.bfgs import Secants
from fastlogit.optimize.costs import COSTS, Kind
from fastlogit.optimize.curvature.coordinate_descent import CoordinateDescent
from fastlogit.optimize.curvature.diagonal import DiagonalCurvature
from fastlogit.optimize.curvature.scaled import ProximalCurvature
from fastlogit.optimize.plan import proximal_forcing

_MOST_DAMPING = 0.6
_GRADIENT_MARGIN = 1.1  # a zero coefficient is visited if a gradient this much larger would move it


class ColumnCurvature(ProximalCurvature, DiagonalCurvature):
    """It serves one step, at its own point.

    A badly fitted row pulls hard and has little curvature, so far from the optimum Newton's step overshoots. Each
    row's curvature is therefore raised to a share of its slope, which fades with the search's last `decrement`.
    """

    kind = Kind.BY_COLUMN

    def __init__(self, problem: Problem, point: Point, basis: Basis, decrement: float, tol: float) -> None:
        damping = _MOST_DAMPING * min(2 * decrement, 1)
        self._weights, self._sums = problem.rows.damped_diagonal(point.theta, basis, damping)
        super().__init__(problem, point, basis, self._sums)
        self.is_damped = decrement > COSTS.near
        gap = self.duality_gap(point) / stopping.allowed_gap(tol, point.value, problem.mean_weight)
        self._accuracy = proximal_forcing(decrement, gap)

    def _minimize_model(
        self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty, secants: Secants
    ) -> tuple[np.ndarray, float]:
        rows = self.problem.rows
        active = self._active_columns()
        total, linear, squares, _ = self._sums
        units = self.stretch[active] / self.basis.scale[active]
        mean = linear[active, 0] * units * (self.problem.fit_intercept / np.sqrt(max(total[0], 1e-300)))
        ridge = np.maximum(1 - (squares[active, 0] * np.square(units) - np.square(mean)), 0)
        slope = gradient[active] - ridge * start[active]
        table = np.zeros((coordinates.N_FIELDS, len(active)))
        table[: coordinates.RATE] = self.stretch[active], mean, ridge, slope, *penalty.select(active)[1:], start[active]
        descent = CoordinateDescent(rows.by_column(self.basis), active, self._weights, table)
        rows.meter.rows_read += int(rows.n_rows * descent.run(self._accuracy))
        end = start.copy()
        end[active] = table[coordinates.POSITION]
        end[-1] -= gradient[-1]  # centring has freed the intercept from the columns
        return end, float(descent.squared_norm() + ridge @ np.square(end[active] - start[active]) + gradient[-1] ** 2)

    def _active_columns(self) -> np.ndarray:
        theta, _, gradient = self.point
        penalty = self.problem.penalty
        may_move = penalty.is_free(theta) | (penalty.violation(theta, _GRADIENT_MARGIN * gradient) != 0)
        return np.flatnonzero((may_move & (self.stretch > 0))[:-1])
