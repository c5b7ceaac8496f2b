"""The Hessian of the rows and columns that matter, and the diagonal of the rest. It suits L1 on sparse columns.

Under a weak penalty, such a fit predicts most rows so well that they have next to no curvature. It needs hundreds of
Hessian-vector products with the others, since rare columns that share a row are nearly aliased.
"""

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.bfgs import Product, Secants
from fastlogit.optimize.curvature.base import NO_CURVATURE
from fastlogit.optimize.curvature.diagonal import ProximalDiagonal
from fastlogit.optimize.plan import COSTS, Kind

_MOST_DAMPING = 0.3
_GRADIENT_MARGIN = 1.1


class ThinnedRows(ProximalDiagonal):
    """A badly fitted row pulls hard and has little curvature, so far from the optimum Newton's step overshoots.

    Each row's curvature is therefore raised to a share of its slope, which fades with the `decrement`.
    """

    kind = Kind.THINNED

    def __init__(self, problem: Problem, point: Point, basis: Basis, decrement: float) -> None:
        whole = problem.rows.weighted_rows(point.theta, _MOST_DAMPING * min(2 * decrement, 1))
        super().__init__(problem, point, basis, whole.diagonal(basis))
        self.is_damped = decrement > COSTS.near
        may_enter = problem.penalty.violation(point.theta, _GRADIENT_MARGIN * point.gradient) != 0
        columns = (may_enter | problem.penalty.is_free(point.theta))[: problem.n_coef]
        self._rows = whole.thinned(columns, np.square(self.stretch[: problem.n_coef]), COSTS.least_leverage)
        self._places = np.flatnonzero(problem.parameters_of(columns))
        self._stretch = self.stretch[self._places]
        self._centre = self.centre[columns]
        self._rest = np.ones(problem.size)
        self._rest[self._places] = np.maximum(1 - self._diagonal_of_copy(columns), NO_CURVATURE)

    def _diagonal_of_copy(self, columns: np.ndarray) -> np.ndarray:
        """In the whitened variables, where that of all the rows is 1."""
        basis = Basis(self.basis.centre[columns], self.basis.scale[columns])
        total, linear, squares, _ = self._rows.diagonal(basis)
        centre = (self._centre - basis.centre[:, None]) * basis.scale[:, None]
        centred = np.append(squares - centre * (2 * linear - centre * total), total)
        return centred * np.square(self._stretch / np.append(basis.scale, 1))

    def hessian_product(self, point: Point, secants: Secants) -> Product:
        problem = self.problem

        def product(whitened: np.ndarray) -> np.ndarray:
            problem.rows.meter.rows_read += self._rows.design.n_rows
            change = self._rows.product(problem.uncentred(whitened[self._places] * self._stretch, self._centre))
            result = self._rest * whitened
            result[self._places] += problem.centred(change, self._centre, self._stretch)
            return result

        return product
