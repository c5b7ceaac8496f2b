"""A dense block for some columns, the border, and the diagonal for the rest. It suits sparse columns.

In the scaled variables, let A be the border's block, and C its products with the other columns. C is kept only for
those with most curvature, as many as cost less than a pass to multiply by.
"""

from abc import abstractmethod

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.kernels.products import TallMatrix
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.costs import COSTS, Kind, Shape
from fastlogit.optimize.curvature.diagonal import DiagonalCurvature
from fastlogit.optimize.curvature.whitening import whiten

_RIDGE = 1e-8  # it is only a preconditioner, so aliased columns may share a little


def bordered_curvature(problem: Problem, point: Point, basis: Basis, shape: Shape) -> DiagonalCurvature:
    """By factor, if all but a few of the factors fit in the border."""
    factors = problem.rows.factors
    sizes = np.bincount(factors)
    by_size = 1 + np.argsort(sizes[1:], kind="stable")
    large = by_size[sizes[0] + np.cumsum(sizes[by_size]) > 2 * COSTS.border_width]
    if 0 < len(large) <= COSTS.large_factors and sizes[large].sum() < len(factors):
        return FactorCurvature(problem, point, basis, shape, [factors == factor for factor in large])
    return BorderedCurvature(problem, point, basis, shape)


class _Bordered(DiagonalCurvature):
    kind = Kind.BORDERED

    def __init__(
        self, problem: Problem, point: Point, basis: Basis, shape: Shape, must_border: np.ndarray, width: int
    ) -> None:
        sums = problem.rows.diagonal(point.theta, basis)
        super().__init__(problem, point, basis, sums)
        stretch = self.stretch[: problem.n_coef]
        ranks = np.where(must_border, -np.inf, -sums.squares[:, 0] * (stretch > 0))
        height = shape.border_height(width)
        ranked = np.flatnonzero(ranks <= np.partition(ranks, height - 1)[height - 1])  # sorting them all is slow
        ranked = ranked[np.lexsort((ranks[ranked], ~problem.rows.is_dense[ranked]))[:height]]
        self._border = ranked[:width]
        self._others = ranked[width:]
        self._units = units = stretch[ranked] / basis.scale[ranked]
        # The products are of uncentred columns. Centring would take off the outer product of `_means`.
        self._means = sums.linear[ranked, 0] * units * (problem.fit_intercept / np.sqrt(max(sums.total[0], 1e-300)))
        self._arrange(problem.rows.border(point.theta, basis, ranked, width))

    @abstractmethod
    def _arrange(self, products: np.ndarray) -> None:
        """Make the model from the products of the border and the others with the border, which lack their `_units`."""


def _inverse_root(block: np.ndarray) -> np.ndarray:
    root, kept = whiten(block + _RIDGE * np.eye(len(block)), np.zeros(len(block)))
    return root * kept[:, None]


class BorderedCurvature(_Bordered):
    """One sweep of symmetric block Gauss-Seidel between the two (Saad, "Iterative methods", section 10.2).

    The border is the columns with most curvature. The model is [[A, C'], [C, I + C A^-1 C']], which is positive
    definite whatever the others' own products are.
    """

    def __init__(self, problem: Problem, point: Point, basis: Basis, shape: Shape) -> None:
        width = min(COSTS.border_width, shape.n_columns)
        super().__init__(problem, point, basis, shape, problem.rows.is_dense, width)

    def _arrange(self, products: np.ndarray) -> None:
        width = len(self._border)
        products *= self._units[:width]
        products *= self._units[:, None]
        products -= np.outer(self._means, self._means[:width])
        np.fill_diagonal(products[:width], 1)
        self._root = _inverse_root(products[:width])
        self._coupling = TallMatrix(products[width:].copy(), self.problem.rows.n_threads)

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        gradient[self._border] = whitened = self._root @ gradient[self._border]
        gradient[self._others] -= self._coupling.times(whitened @ self._root)
        return gradient

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        pull = self._coupling.transpose_times(whitened[self._others])
        step = whitened.copy()
        step[self._border] = (whitened[self._border] - self._root @ pull) @ self._root
        return step


class FactorCurvature(_Bordered):
    """The border is all but the `large` factors. The model's inverse is a sum, with a term for each of those.

    A row has one level of a factor, so the factor's own block D is diagonal, and its Hessian together with the border
    is inverted exactly, through the Schur complement A - C' D^-1 C. That copes with a small factor that groups the
    levels of a large one. The sum is the additive Schwarz preconditioner (Saad, "Iterative methods", section 14.3).

    Centring would fill D in. So the border gains a column of ones instead, whose gradient is zero. The whitened
    vector has the usual elements, of which the border's are unused, and then a border for each large factor.
    """

    def __init__(self, problem: Problem, point: Point, basis: Basis, shape: Shape, large: list[np.ndarray]) -> None:
        is_border = ~np.any(large, axis=0)
        self._large = large
        super().__init__(problem, point, basis, shape, is_border, int(is_border.sum()))

    def _arrange(self, products: np.ndarray) -> None:
        width = len(self._border)
        means = self._means[:width]
        self._border_units = units = np.append(self._units[:width], 1)
        block = np.block([[products[:width], means[:, None]], [means, 1]])
        block[:width, :width] *= np.outer(units[:width], units[:width])
        np.fill_diagonal(block[:width], 1 + np.square(means))
        self._inverse_roots = 1 / np.sqrt(1 + np.square(self._means[width:]))
        self._terms = []
        for is_level in self._large:
            places = np.flatnonzero(is_level[self._others])
            # The border's units are left for the short vectors, which saves a sweep over this matrix.
            coupling = np.empty((len(places), width + 1))
            row_units = self._units[width + places] * self._inverse_roots[places]
            np.multiply(products[width + places], row_units[:, None], out=coupling[:, :width])
            coupling[:, width] = self._means[width + places] * self._inverse_roots[places]
            root = _inverse_root(block - coupling.T @ coupling * np.outer(units, units))
            self._terms.append((self._others[places], TallMatrix(coupling, self.problem.rows.n_threads), root))

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        border = np.append(gradient[self._border], 0)
        gradient[self._border] = 0
        gradient[self._others] *= self._inverse_roots
        borders = [
            root @ (border - coupling.transpose_times(gradient[levels]) * self._border_units)
            for levels, coupling, root in self._terms
        ]
        return np.concatenate([gradient, *borders])

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        step = whitened[: self.problem.size].copy()
        step[self._border] = 0
        for (levels, coupling, root), own in zip(self._terms, np.split(whitened[len(step) :], len(self._terms))):
            border = own @ root
            step[self._border] += border[:-1]
            step[levels] -= coupling.times(border * self._border_units)
        step[self._others] *= self._inverse_roots
        return step
