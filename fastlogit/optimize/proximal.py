"""Curvature models for L1 penalties and bounds. Their step minimises the model plus the true penalty."""

import functools
from abc import abstractmethod

import numpy as np

from fastlogit.kernels import parameters
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature import Curvature, Step, two_loop
from fastlogit.optimize.diagonal import DiagonalCurvature
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.quadratic import minimize_quadratic


class _Proximal(Curvature):
    """Scaling keeps a box a box, and centring touches only the intercepts, which have no penalty."""

    @abstractmethod
    def _minimize_model(self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty) -> tuple[np.ndarray, float]:
        """The model's minimum in the scaled variables, and d' H d for the step there."""

    @functools.cached_property
    def _unit(self) -> np.ndarray:
        return np.where(self.stretch > 0, self.stretch, 1.0)

    @functools.cached_property
    def _scaled_penalty(self) -> Penalty:
        l2, l1, lower, upper = self.problem.penalty
        return Penalty(l2, l1 * self._unit, lower / self._unit, upper / self._unit)

    def _scaled_secant(self, old: Point, new: Point) -> tuple[np.ndarray, np.ndarray]:
        step = self.uncentred(new.theta - old.theta, -1) / self._unit * (self.stretch > 0)
        return step, self.centred(new.gradient - old.gradient, self.stretch)

    def step(self, point: Point) -> Step:
        penalty = self.problem.penalty
        gradient, start = self.centred(point.gradient, self.stretch), point.theta / self._unit
        start[-self.family.n_intercepts :] = 0
        end, decrement = self._minimize_model(gradient, start, self._scaled_penalty)
        change = end - start
        target = point.theta + self.uncentred(change * self.stretch)
        parameters.snap(target, end, self._unit, penalty.l1, penalty.lower, penalty.upper)
        if self.family.k > 1:
            _shift_classes(target, penalty, self.family.k)
        gain = -(gradient @ change + 0.5 * decrement + penalty.absolute_change(point.theta, target))
        # Along an aliased direction a step can lower the penalty and have no curvature to show for it.
        return Step(target - point.theta, max(decrement, gain - 1e-14 * point.value), max(gain, 0.0), target)


def _shift_classes(theta: np.ndarray, penalty: Penalty, k: int) -> None:
    """Adding one number to a column's classes changes no probability. Pure L1 is least when their median is zero.

    A diagonal model cannot see that direction, and would crawl along it.
    """
    by_class = theta.reshape(-1, k)
    pure = (penalty.l1 > 0) & (penalty.l2 == 0) & np.isinf(penalty.lower) & np.isinf(penalty.upper)
    columns = np.flatnonzero((pure & (theta != 0)).reshape(-1, k).sum(axis=1) > k / 2)
    columns = columns[pure.reshape(-1, k)[columns].all(axis=1)]
    ordered = np.sort(by_class[columns], axis=1)
    by_class[columns] -= np.clip(0, ordered[:, (k - 1) // 2], ordered[:, k // 2])[:, None]


class ProximalMatrix(_Proximal, MatrixCurvature):
    def _minimize_model(self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty) -> tuple[np.ndarray, float]:
        end = minimize_quadratic(self.matrix, gradient, start, penalty)
        change = end - start
        return end, abs(float(change @ self.matrix @ change))

    def _factor_singular(self) -> None:
        """Coordinate descent needs no factor."""

    def learn(self, old: Point, new: Point) -> None:
        """The BFGS update."""
        step, change = self._scaled_secant(old, new)
        expected = self.matrix @ step
        if step @ change > max(1e-22 * new.value, 1e-6 * (step @ expected)) and step @ expected > 0:
            both = np.stack([change, expected])
            self.matrix += both.T @ (both / [[step @ change], [-(step @ expected)]])

    def repenalise(self, problem: Problem, source: Problem) -> None:
        """Serve the same rows under another penalty."""
        self.matrix[np.diag_indices(problem.size)] += (problem.penalty.l2 - self.problem.penalty.l2) * self.stretch**2
        self.problem, self.source = problem, source
        del self._scaled_penalty


class ProximalDiagonal(_Proximal, DiagonalCurvature):
    """The diagonal decides which coefficients rest at zero or a bound, and L-BFGS moves the others."""

    def _minimize_model(self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty) -> tuple[np.ndarray, float]:
        rate, end, places = self._latest_rate(), np.empty(len(start)), np.empty(len(start), np.int64)
        free = places[: parameters.proximal_step(start, gradient, rate, *penalty[1:], end, places)]
        move = end - start
        plain = float(move @ move) / rate
        pairs = [(step[free], change[free]) for step, change, _ in self.secants]
        secants = [(step, change, float(step @ change)) for step, change in pairs]
        usable = [secant for secant in secants if secant[2] > 1e-3 * rate * (secant[1] @ secant[1])]
        if not usable:
            return end, plain
        own, better = gradient[free], end.copy()
        slope, lower, upper = penalty.select(free).orthant(end[free], own)
        better[free] = np.minimum(
            np.maximum(start[free] - two_loop(own + slope, usable, lambda v: rate * v), lower), upper
        )
        fall = -float(gradient @ (better - start) + penalty.absolute_change(start, better))
        return (better, fall) if fall > 0.1 * plain else (end, plain)  # clipping can spoil the direction

    def _latest_rate(self) -> float:
        """The inverse of the curvature along the last step."""
        if not self.secants:
            return 1.0
        step, change, product = self.secants[-1]
        moved = change * (step != 0)
        return product / float(moved @ moved)

    def learn(self, old: Point, new: Point) -> None:
        self._keep_secant(*self._scaled_secant(old, new), new.value)
