"""A dense block for the columns with most curvature, and the diagonal for the rest. It suits sparse columns."""

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature.diagonal import DiagonalCurvature
from fastlogit.optimize.curvature.whitening import relative_noise, whiten
from fastlogit.optimize.plan import Kind


class BorderedCurvature(DiagonalCurvature):
    """One sweep of symmetric block Gauss-Seidel between the two (Saad, "Iterative methods", section 10.2).

    In the scaled variables, let A be the block of the `width` border columns and C their products with the others.
    The model is [[A, C'], [C, I + C A^-1 C']], which is positive definite whatever the others' own products are. C is
    kept for the first `height` columns only.
    """

    kind = Kind.BORDERED

    def __init__(self, problem: Problem, point: Point, basis: Basis, width: int, height: int) -> None:
        sums = problem.rows.diagonal(point.theta, basis)
        super().__init__(problem, point, basis, sums)
        stretch = self.stretch[: problem.n_coef]
        held_by_rows = sums.squares[:, 0] * (stretch > 0)
        ranked = np.argsort(-np.where(problem.rows.is_dense, np.inf, held_by_rows), kind="stable")[:height]
        self._border = ranked[:width]
        self._others = ranked[width:]
        # The products are of uncentred columns in the basis. Centring is a correction of rank one.
        products = problem.rows.border(point.theta, basis, ranked, width)
        self._units = stretch[ranked] / basis.scale[ranked]
        self._sums = sums.linear[ranked, 0] / np.sqrt(max(sums.total[0], 1e-300)) * problem.fit_intercept
        block = products[:width] - np.outer(self._sums[:width], self._sums[:width])
        block *= np.outer(self._units[:width], self._units[:width])
        np.fill_diagonal(block, 1 + 1e-8)  # it is only a preconditioner, so aliased columns may share a little ridge
        root, kept = whiten(block, relative_noise(problem)[self._border])
        self._root = root * kept[:, None]
        self._coupling = products[width:].copy()

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        width = len(self._border)
        gradient[self._border] = whitened = self._root @ gradient[self._border]
        step = whitened @ self._root * self._units[:width]
        pull = self._coupling @ step - self._sums[width:] * (self._sums[:width] @ step)
        gradient[self._others] -= pull * self._units[width:]
        return gradient

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        width = len(self._border)
        others = whitened[self._others] * self._units[width:]
        pull = others @ self._coupling - self._sums[:width] * (self._sums[width:] @ others)
        step = whitened.copy()
        step[self._border] = (whitened[self._border] - self._root @ (pull * self._units[:width])) @ self._root
        return step
