"""Curvature for problems too large for a matrix: centre each column, and scale it by the Hessian's diagonal."""

import math

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature import Curvature, Step, newton_step, parameter_scale


class DiagonalCurvature(Curvature):
    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, problem, point)
        basis = problem.basis
        sums, scale = problem.rows.diagonal(point.theta, basis), parameter_scale(problem, basis.scale)
        total = np.maximum(sums.total, 1e-300)
        mean = sums.linear / total
        spread = np.maximum(sums.squares - mean * sums.linear, 1e-14 * sums.squares)
        raw_mean = basis.centre[:, None] + mean / basis.scale[:, None]
        self.centre = np.ascontiguousarray(raw_mean) if problem.fit_intercept else np.zeros((len(mean), 1))
        own = np.append(spread if problem.fit_intercept else sums.squares, sums.intercepts)
        own += problem.penalty.l2 * scale * scale
        own += self.damping(scale, own, mean, spread / total)
        self.stretch = scale * (own > 1e-300) / np.sqrt(np.maximum(own, 1e-300))
        self._rate = 1.0  # the inverse of the scaled curvature along the last step

    def learn(self, old: Point, new: Point) -> None:
        if (product := float((new.theta - old.theta) @ (new.gradient - old.gradient))) > 1e-22 * new.value:
            self._rate = self._inverse_curvature(old, new, product)

    def step(self, point: Point) -> Step:
        """Only a guide to progress, for which a better one would cost as much as a pass."""
        whitened = self.whitened_gradient(point)
        return newton_step(point, self.unwhiten(-self._rate * whitened), self._rate * float(whitened @ whitened))

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        return gradient

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        return whitened

    def decrement_bound(self, point: Point) -> float:
        """The most that d' H d can be: once centred, no coefficient has less curvature than its penalty."""
        gradient = self.centred(self.problem.penalty.violation(point.theta, point.gradient), np.ones(self.problem.size))
        n_coef = self.problem.size - self.family.n_intercepts
        l2, free = self.problem.penalty.l2[:n_coef], gradient[n_coef:] * self.stretch[n_coef:]
        if not l2.all():
            return math.inf
        return float(gradient[:n_coef] @ (gradient[:n_coef] / l2) + free @ free * self.family.n_intercepts)
