"""The Newton step by conjugate gradients, for when a curvature model is too rough to give it."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fastlogit.kernels import parameters
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature import Curvature, Step, newton_step

_MOST_PRODUCTS = 1000
# Rounding leaves a little gradient along aliased directions. This keeps the solver from chasing it.
_RIDGE = 1e-12

Product = Callable[[np.ndarray], np.ndarray]


def conjugate_step(curvature: Curvature, source: Problem, point: Point, accuracy: float) -> Step:
    """Solve with `source`'s Hessian at this very point, until the residual has shrunk by `accuracy`."""

    def product(whitened: np.ndarray) -> np.ndarray:
        return curvature.whiten(source.hessp(point.theta, curvature.unwhiten(whitened))) + _RIDGE * whitened

    if not source.penalty.smooth:
        return _step_in_orthant(curvature, product, point, accuracy)
    gradient = curvature.whiten(point.gradient)
    hessian = LinearOperator((len(gradient), len(gradient)), product, dtype=np.float64)
    solution, _ = cg(hessian, gradient, rtol=accuracy, maxiter=_MOST_PRODUCTS)
    return newton_step(point, -curvature.unwhiten(solution), abs(float(solution @ gradient)))


def _step_in_orthant(curvature: Curvature, product: Product, point: Point, accuracy: float) -> Step:
    """With signs fixed, L1 is linear and zero is a bound. The curvature is diagonal, so a box stays a box."""
    slope, lower, upper = curvature.problem.penalty.orthant(point.theta, point.gradient)
    moves = curvature.stretch > 0
    low, high = (
        np.divide(side - point.theta, curvature.stretch, out=0 * slope, where=moves) for side in (lower, upper)
    )
    gradient = curvature.whiten(point.gradient + slope)
    x, residual = _minimize_in_box(product, gradient, low, high, accuracy)
    target = np.clip(point.theta + curvature.unwhiten(x), lower, upper)
    target = np.select([moves & (x == low), moves & (x == high)], [lower, upper], target)
    gain = max(-0.5 * float((gradient + residual) @ x), 0.0)
    return Step(target - point.theta, max(float((residual - gradient) @ x), gain), gain, target)


def _minimize_in_box(
    product: Product, gradient: np.ndarray, low: np.ndarray, high: np.ndarray, accuracy: float
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise g'x + x'Hx / 2, from zero. Return x and the gradient there.

    Conjugate gradients run on the variables inside the box. They restart when one meets a wall, or when most of
    the gradient belongs to variables that want to leave one (Dostál's proportioning).
    """
    x, direction, free, leaving = np.zeros((4, len(gradient)))
    previous, enough = np.inf, None
    for _ in range(_MOST_PRODUCTS):
        size, pressure = parameters.split_gradient(x, gradient, low, high, free, leaving)
        enough = accuracy**2 * (size + pressure) if enough is None else enough
        if size + pressure <= enough:
            break
        if pressure > size:
            direction, previous = -(free + leaving), np.inf
        else:
            direction, previous = size / previous * direction - free, size
        x, gradient, blocked = _move(product, x, gradient, direction, (low, high), accuracy)
        previous = np.inf if blocked else previous
    return x, gradient


def _move(
    product: Product,
    x: np.ndarray,
    gradient: np.ndarray,
    direction: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    accuracy: float,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Go to the minimum along `direction`. If a wall is in the way, slide along the walls if that does better."""
    low, high = box
    bent, (end, room) = product(direction), np.empty((2, len(x)))
    curving, falling = float(direction @ bent), -float(gradient @ direction)
    best = falling / max(curving, _RIDGE * float(direction @ direction))
    nearest, cut, moved = parameters.step_in_box(x, direction, best, low, high, end, room)
    if best < nearest or cut < 0.5 * accuracy * moved:
        return end, gradient + best * bent, False  # a wall that only grazes the step is not worth a restart
    walls = np.where(direction > 0, high, low)
    for length in best, (best * max(nearest, 1e-4 * best)) ** 0.5:
        slid = np.where(room <= length, walls, x + length * direction)
        change = product(slid - x)
        if (gradient + 0.5 * change) @ (slid - x) < nearest * (0.5 * nearest * curving - falling):
            return slid, gradient + change, True
    return (
        np.where(room <= nearest, walls, np.clip(x + nearest * direction, low, high)),
        gradient + nearest * bent,
        True,
    )
