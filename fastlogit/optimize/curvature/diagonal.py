"""The cheapest curvature: centre each column, and scale it by the Hessian's diagonal."""

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.kernels import parameters
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Diagonal
from fastlogit.optimize.bfgs import Secants
from fastlogit.optimize.costs import Kind
from fastlogit.optimize.curvature.base import NO_CURVATURE
from fastlogit.optimize.curvature.scaled import ProximalCurvature, ScaledCurvature


class DiagonalCurvature(ScaledCurvature):
    """Each class's columns are centred on that class's own means, which frees them from its intercept."""

    kind = Kind.DIAGONAL

    def __init__(self, problem: Problem, point: Point, basis: Basis, sums: Diagonal | None = None) -> None:
        super().__init__(problem, point)
        self.basis = basis
        sums = sums or problem.rows.diagonal(point.theta, basis)
        total = np.maximum(sums.total, 1e-300)
        mean = sums.linear / total
        spread = np.maximum(sums.squares - mean * sums.linear, NO_CURVATURE * sums.squares)
        self.means = np.ascontiguousarray(basis.centre[:, None] + mean / basis.scale[:, None])
        self.centre = self.means if problem.fit_intercept else np.zeros((len(mean), 1))
        scale = problem.parameter_scale(basis)
        own = np.append(spread if problem.fit_intercept else sums.squares, sums.intercepts)
        own += problem.penalty.l2 * scale * scale
        own += self._damping(scale, own, mean, spread / total)
        # Separated rows all but lose their curvature, and a step of its inverse would swamp the other coefficients.
        least = NO_CURVATURE**3 * problem.mean_weight if problem.may_separate else 1e-300
        self.stretch = scale * (own > 1e-300) / np.sqrt(np.maximum(own, least))


class ProximalDiagonal(ProximalCurvature, DiagonalCurvature):
    def _minimize_model(
        self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty, secants: Secants
    ) -> tuple[np.ndarray, float]:
        end = np.empty(len(start))
        scale = secants.scale  # the step of Barzilai and Borwein
        parameters.proximal_step(start, scale * gradient, scale * penalty.l1, penalty.lower, penalty.upper, end)
        return end, float((end - start) @ (end - start)) / scale
