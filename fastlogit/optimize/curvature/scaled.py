"""What the curvatures share: centred columns, a scale for each parameter, and damping."""

import functools
from abc import abstractmethod

import numpy as np

from fastlogit.kernels import parameters
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Point
from fastlogit.optimize.bfgs import Secants
from fastlogit.optimize.curvature.base import NO_CURVATURE, Curvature, Step

_WILD_MOVE = 3.0
_LONGEST_MOVE = 20.0


class ScaledCurvature(Curvature):
    """Works in scaled variables: columns are centred on `centre`, and each parameter is divided by `stretch`.

    A subclass whitens those further. Under L1 or bounds it must not, since only scaling keeps a box a box;
    centring touches just the intercepts, which have no penalty.
    """

    centre: np.ndarray  # shape (columns, 1 or k)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        return self._whiten_scaled(self.problem.centred(self.problem.project(gradient), self.centre, self.stretch))

    def unwhiten(self, whitened: np.ndarray) -> np.ndarray:
        step = self._unwhiten_scaled(whitened) * self.stretch
        return self.problem.project(self.problem.uncentred(step, self.centre))

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        return gradient

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        return whitened

    def _gradient_noise(self) -> np.ndarray:
        """The size of the rounding error in each element of the gradient."""
        lowest, highest = self.problem.rows.ranges
        noise = np.full(self.problem.size, NO_CURVATURE * self.point.value)
        self.problem.family.split(noise)[0][...] *= np.maximum(highest, -lowest)[:, None]
        return noise

    def _damping(
        self, scale: np.ndarray, own: np.ndarray, mean: np.ndarray, variance: np.ndarray
    ) -> np.ndarray | float:
        """Curvature to add to the diagonal where a Newton step would overshoot wildly. It sets `is_damped`.

        A few badly fitted rows have a loss near h exp(t) - (g + h) t in their move t, with slope -g and curvature h
        at zero. Newton would move them by m = g / h, but the minimum is at log(1 + m). A curvature of g / log(1 + m)
        puts the step there.

        Parameters
        ----------
        scale, own
            Each parameter's unit in the basis, and its curvature there.
        mean, variance
            Of each column in the basis, with the rows weighted by curvature.
        """
        problem = self.problem
        theta, _, gradient = self.point
        pull = np.abs(problem.centred(problem.penalty.violation(theta, gradient), self.centre, scale))
        lowest, highest = ((side - self.basis.centre) * self.basis.scale for side in problem.rows.ranges)
        if not (pull * (highest - lowest).max(initial=1) > _WILD_MOVE * own).any():
            return 0.0
        # A penalty never overshoots.
        pull = np.minimum(pull, np.abs(problem.centred(gradient - problem.penalty.l2 * theta, self.centre, scale)))
        is_real = pull > self._gradient_noise() * scale
        # How far from the mean the rows lie that hold a column's curvature: all its width for a rare flag, and a
        # small part of it for a bell curve.
        edge = np.minimum(mean - lowest[:, None], highest[:, None] - mean)
        width = (highest - lowest)[:, None]
        problem.family.split(pull)[0][...] *= np.where(
            (variance > 0) & (variance < edge * width), variance / edge, width
        )
        extra = damping_of(np.where(is_real, pull, 0), own)
        if not problem.penalty.smooth:
            # A coefficient whose rows have no curvature left would be stranded. With this much, L1 takes it to zero.
            is_stranded = (own + extra <= 1e-300) & (theta != 0)
            extra[is_stranded] = (problem.penalty.l1 * scale * scale)[is_stranded] / np.abs(theta[is_stranded])
        self.is_damped = bool(extra.any())
        return extra


def damping_of(pull: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The curvature to add to `own`, for slopes of size `pull`. `ScaledCurvature._damping` derives it."""
    wild = np.flatnonzero(pull > _WILD_MOVE * own)
    move = pull[wild] / np.maximum(own[wild], pull[wild] * np.exp(-_LONGEST_MOVE))
    extra = np.zeros_like(own)
    extra[wild] = pull[wild] / np.log1p(move) - own[wild]
    return extra


class ProximalCurvature(ScaledCurvature):
    """For L1 and bounds. Its step minimises the model plus the true penalty.

    See Lee, Sun and Saunders, "Proximal Newton-type methods for minimizing composite functions", 2014.
    """

    @abstractmethod
    def _minimize_model(
        self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty, secants: Secants
    ) -> tuple[np.ndarray, float]:
        """The model's minimum in the scaled variables, and d' H d for the step there."""

    @functools.cached_property
    def _unit(self) -> np.ndarray:
        return np.where(self.stretch > 0, self.stretch, 1.0)

    @functools.cached_property
    def _scaled_penalty(self) -> Penalty:
        l2, l1, lower, upper = self.problem.penalty
        return Penalty(l2 * self.stretch**2, l1 * self._unit, lower / self._unit, upper / self._unit)

    def step(self, point: Point, secants: Secants) -> Step:
        problem = self.problem
        penalty = problem.penalty
        gradient = self.whitened_gradient(point)
        start = point.theta / self._unit
        start[-problem.family.n_intercepts :] = 0
        end, squared_norm = self._minimize_model(gradient, start, self._scaled_penalty, secants)
        whitened = end - start
        target = point.theta + self.unwhiten(whitened)
        parameters.snap(target, end, self._unit, penalty.l1, penalty.lower, penalty.upper)
        target = problem.with_least_l1(target)
        gain = -(gradient @ whitened + 0.5 * squared_norm + penalty.absolute_change(point.theta, target))
        # Along an aliased direction a step can lower the penalty and have no curvature to show for it.
        squared_norm = max(squared_norm, gain - NO_CURVATURE * point.value)
        return Step(self, point, whitened, squared_norm, max(gain, 0.0), target)
