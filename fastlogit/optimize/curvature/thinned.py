"""The Hessian of the rows and columns that matter, and a sketch of the rest. It suits L1 on sparse columns.

Under a weak penalty, such a fit predicts most rows so well that they have next to no curvature. It needs hundreds of
Hessian-vector products with the others, since rare columns that share a row are nearly aliased.
"""

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.weighted_rows import Diagonal
from fastlogit.optimize.bfgs import Product, Secants
from fastlogit.optimize.curvature.base import NO_CURVATURE
from fastlogit.optimize.curvature.diagonal import ProximalDiagonal
from fastlogit.optimize.plan import COSTS, Kind

_MOST_DAMPING = 0.3
_GRADIENT_MARGIN = 1.1
_LEAST_SHARE = 1e-4  # of the curvature, below which the other rows' sums are rounding error


class ThinnedRows(ProximalDiagonal):
    """A badly fitted row pulls hard and has little curvature, so far from the optimum Newton's step overshoots.

    Each row's curvature is therefore raised to a share of its slope, which fades with the `decrement`.
    """

    kind = Kind.THINNED

    def __init__(self, problem: Problem, point: Point, basis: Basis, decrement: float) -> None:
        whole = problem.rows.weighted_rows(point.theta, _MOST_DAMPING * min(2 * decrement, 1))
        sums = whole.diagonal(basis)
        super().__init__(problem, point, basis, sums)
        self.is_damped = decrement > COSTS.near
        may_enter = problem.penalty.violation(point.theta, _GRADIENT_MARGIN * point.gradient) != 0
        columns = (may_enter | problem.penalty.is_free(point.theta))[: problem.n_coef]
        self._rows = whole.thinned(columns, np.square(self.stretch[: problem.n_coef]), COSTS.least_leverage)
        self._places = np.flatnonzero(problem.parameters_of(columns))
        self._stretch = self.stretch[self._places]
        self._centre = self.centre[columns]
        own_basis = Basis(basis.centre[columns], basis.scale[columns])
        in_all = Diagonal(sums.total, sums.linear[columns], sums.squares[columns], sums.intercepts)
        linear, _ = self._whitened_moments(in_all, own_basis)
        kept_linear, kept_squares = self._whitened_moments(self._rows.diagonal(own_basis), own_basis)
        # The other rows count as their mean row, and as the diagonal that this leaves.
        others_total = max(sums.total[0] - self._rows.curvatures.sum(), _LEAST_SHARE * sums.total[0], 1e-300)
        self._mean_row = (linear - kept_linear) / np.sqrt(others_total)
        self._rest = np.ones(problem.size)
        self._rest[self._places] = np.maximum(1 - kept_squares - np.square(self._mean_row), NO_CURVATURE)

    def _whitened_moments(self, sums: Diagonal, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sums of each column and of its square, in the whitened variables."""
        total, linear, squares, _ = sums
        centre = (self._centre - basis.centre[:, None]) * basis.scale[:, None]
        units = self._stretch / np.append(basis.scale, 1)
        centred = linear - centre * total
        centred_squares = squares - centre * (linear + centred)
        return np.append(centred, total) * units, np.append(centred_squares, total) * np.square(units)

    def hessian_product(self, point: Point, secants: Secants) -> Product:
        problem = self.problem

        def product(whitened: np.ndarray) -> np.ndarray:
            problem.rows.meter.rows_read += self._rows.design.n_rows
            own = whitened[self._places]
            change = self._rows.product(problem.uncentred(own * self._stretch, self._centre))
            change = problem.centred(change, self._centre, self._stretch)
            result = self._rest * whitened
            result[self._places] += change + (self._mean_row @ own) * self._mean_row
            return result

        return product
