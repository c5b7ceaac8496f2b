"""A model of the Hessian: it whitens the variables and gives the Newton step."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastlogit.kernels import parameters
from fastlogit.objective.problem import Point, Problem

_SECANTS = 6
_WILD_MOVE = 3.0
_LONGEST_MOVE = 20.0

Secant = tuple[np.ndarray, np.ndarray, float]  # a step, the change of gradient over it, and their product


class Step(NamedTuple):
    direction: np.ndarray
    decrement: float  # d' H d
    gain: float  # the fall in the objective that the model predicts
    target: np.ndarray  # theta + direction, with zeros and bounds hit exactly


class Curvature(ABC):
    """Works in *scaled* variables: columns are centred on `centre`, and each parameter is divided by `stretch`."""

    centre: np.ndarray  # shape (columns, 1 or k)
    stretch: np.ndarray  # zero for a parameter that must not move
    damped = False  # the model was stiffened to keep a step sane, so it cannot vouch for convergence

    def __init__(self, problem: Problem, source: Problem, point: Point, caution: float = 1.0) -> None:
        self.caution = caution  # the share of the usual `damping` to add
        self.problem, self.source, self.point, self.family = problem, source, point, problem.family
        self.secants: deque[Secant] = deque(maxlen=_SECANTS)
        self._whitened: deque[tuple[Point, np.ndarray]] = deque(maxlen=2)

    @property
    def means(self) -> np.ndarray:
        """Of the columns, with the rows weighted by curvature."""
        return self.centre.mean(axis=1)

    def centred(self, gradient: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The gradient for centred columns, times `factors`."""
        family, out = self.family, np.empty(len(gradient))
        parameters.centre_gradient(gradient, self.centre, family.k, family.intercept_sign < 0, factors, out)
        return out

    def uncentred(self, step: np.ndarray, sign: int = 1) -> np.ndarray:
        """Turn a step for centred columns, in place, into one for the raw columns; with a `sign` of -1, back again."""
        parameters.shift_intercepts(step, self.centre, self.family.k, -sign * self.family.intercept_sign)
        return step

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """W' gradient, where W W' is the model's inverse."""
        return self._whiten_scaled(self.centred(gradient, self.stretch))

    def whitened_gradient(self, point: Point) -> np.ndarray:
        """Kept for the last two points, since the methods and the model each need it."""
        for known, whitened in self._whitened:
            if known is point:
                return whitened
        self._whitened.append((point, whitened := self.whiten(point.gradient)))
        return whitened

    def unwhiten(self, whitened: np.ndarray) -> np.ndarray:
        """W whitened: a step in theta."""
        return self.problem.project(self.uncentred(self._unwhiten_scaled(whitened) * self.stretch))

    @abstractmethod
    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def learn(self, old: Point, new: Point) -> None:
        """Take in the change of gradient over a step, which is exact curvature from all the rows."""

    @abstractmethod
    def step(self, point: Point) -> Step:
        """The model's Newton step."""

    def _keep_secant(self, step: np.ndarray, change: np.ndarray, value: float) -> bool:
        if is_real := (product := float(step @ change)) > 1e-22 * value:  # any less is rounding error
            self.secants.append((step, change, product))
        return is_real

    def _inverse_curvature(self, old: Point, new: Point, product: float) -> float:
        """Along a step, relative to the model's. `product` is the step times the change of gradient over it."""
        whitened = self.whitened_gradient(old) - self.whitened_gradient(new)
        return product / (float(whitened @ whitened) or product)

    def gradient_noise(self) -> np.ndarray:
        """The size of the rounding error in each element of the gradient."""
        lowest, highest = self.problem.rows.ranges
        noise = np.full(self.problem.size, 1e-14 * self.point.value)
        self.family.split(noise)[0][...] *= np.maximum(highest, -lowest)[:, None]
        return noise

    def damping(self, scale: np.ndarray, own: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray | float:
        """Curvature to add to the diagonal, in the basis, where a Newton step would overshoot wildly.

        The loss of a few badly fitted rows looks exponential. If Newton would move them by m, their minimum is
        near log(1 + m). `scale` and `own` are each parameter's unit and curvature. `mean` and `variance` describe
        each column in the basis, weighted by curvature.
        """
        (theta, _, smooth), penalty = self.point, self.problem.penalty
        pull = np.abs(self.centred(penalty.violation(theta, smooth), scale))
        if self.source is self.problem and not np.count_nonzero(pull > _WILD_MOVE / 2 * own):  # none is wider than 2
            return 0.0
        pull = np.minimum(pull, np.abs(self.centred(smooth - penalty.l2 * theta, scale)))  # a penalty never overshoots
        basis, is_real = self.source.basis, pull > self.gradient_noise() * scale
        lowest, highest = (((side - basis.centre) * basis.scale)[:, None] for side in self.problem.rows.ranges)
        # How far from the mean the rows lie that hold a column's curvature: all its width for a rare flag, and a
        # small part of it for a bell curve.
        edge, width = np.minimum(mean - lowest, highest - mean), highest - lowest
        self.family.split(pull)[0][...] *= np.where((variance > 0) & (variance < edge * width), variance / edge, width)
        wild = is_real & (pull > _WILD_MOVE * own)
        if not wild.any():
            return 0.0
        self.damped, extra = True, np.zeros_like(own)
        move = pull[wild] / np.maximum(own[wild], pull[wild] * np.exp(-_LONGEST_MOVE))
        extra[wild] = pull[wild] / np.log1p(move) - own[wild]
        return self.caution * extra


def two_loop(gradient: np.ndarray, secants: Sequence[Secant], solve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Nocedal's recursion: apply an inverse Hessian that starts as `solve` and is updated by each secant."""
    weights = []
    for step, change, product in reversed(secants):
        weights.append(step @ gradient / product)
        gradient = gradient - weights[-1] * change
    result = solve(gradient)
    for step, change, product in secants:
        result += (weights.pop() - change @ result / product) * step
    return result


def newton_step(point: Point, direction: np.ndarray, decrement: float) -> Step:
    return Step(direction, decrement, 0.5 * decrement, point.theta + direction)


def parameter_scale(problem: Problem, scale: np.ndarray) -> np.ndarray:
    """A basis's scale for each parameter, and zero for one that must not move."""
    if len(problem.idle_columns):
        scale = scale.copy()
        scale[problem.idle_columns] = 0
    full, k = np.empty(problem.size), problem.family.k
    full[: len(scale) * k], full[len(scale) * k :] = scale.repeat(k), problem.fit_intercept
    return full
