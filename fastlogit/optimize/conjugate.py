"""The Newton step by conjugate gradients, for when a curvature is too rough to give it."""

import dataclasses
import math

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fastlogit.kernels import parameters
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.bfgs import Product
from fastlogit.optimize.curvature.base import NO_CURVATURE, Curvature, Step
from fastlogit.optimize.stopping import DEFAULT_TOL

MOST_PRODUCTS = 1000


def true_step(curvature: Curvature, problem: Problem, point: Point) -> Step:
    """The Newton step, solved so closely that nothing can hide in what is left.

    A residual r leaves d' H d short by r' H^-1 r. In whitened variables that is at most r' r / NO_CURVATURE, since
    a direction with less curvature than that is rounding error.
    """
    residual = DEFAULT_TOL * math.sqrt(NO_CURVATURE * problem.magnitude(point))
    gradient = curvature.whiten(problem.penalty.violation(point.theta, point.gradient))
    accuracy = min(residual / (math.sqrt(gradient @ gradient) or 1.0), 0.01)
    step = conjugate_step(curvature, problem, point, accuracy)
    # Where the ridge that `exact_product` adds has held the step back, the true one may be far longer.
    is_held_back = NO_CURVATURE * (step.whitened @ step.whitened) > 0.01 * DEFAULT_TOL**2 * problem.magnitude(point)
    return dataclasses.replace(step, is_true=True, is_solved=step.is_solved and not is_held_back)


def conjugate_step(
    curvature: Curvature, problem: Problem, point: Point, accuracy: float, product: Product | None = None
) -> Step:
    """Solve until the residual has shrunk by `accuracy`; by default, with `problem`'s Hessian at this very point."""
    product = product or curvature.exact_product(problem, point)
    if not problem.penalty.smooth:
        return _step_in_orthant(curvature, product, point, accuracy)
    return Step.newton(curvature, point, *solve(product, -curvature.whitened_gradient(point), accuracy))


def solve(product: Product, target: np.ndarray, accuracy: float) -> tuple[np.ndarray, bool]:
    """The solution, and whether it reached that accuracy."""
    operator = LinearOperator((len(target), len(target)), product, dtype=np.float64)
    solution, failed = cg(operator, target, rtol=accuracy, maxiter=MOST_PRODUCTS)
    return solution, not failed


def _step_in_orthant(curvature: Curvature, product: Product, point: Point, accuracy: float) -> Step:
    """With signs fixed, L1 is linear and zero is a bound. The curvature only scales, so a box stays a box."""
    problem = curvature.problem
    slope, lower, upper = problem.penalty.orthant(point.theta, point.gradient)
    can_move = curvature.stretch > 0
    low = np.divide(lower - point.theta, curvature.stretch, out=np.zeros(problem.size), where=can_move)
    high = np.divide(upper - point.theta, curvature.stretch, out=np.zeros(problem.size), where=can_move)
    gradient = curvature.whiten(point.gradient + slope)
    most_steps = 10 * MOST_PRODUCTS  # walls restart it, and under a weak penalty the free columns are nearly aliased
    whitened, residual, is_solved = minimize_in_box(product, gradient, low, high, accuracy, most_steps)
    target = np.clip(point.theta + curvature.unwhiten(whitened), lower, upper)
    target = np.select([can_move & (whitened == low), can_move & (whitened == high)], [lower, upper], target)
    target = problem.with_least_l1(target)
    gain = max(-0.5 * float((gradient + residual) @ whitened), 0.0)
    squared_norm = max(float((residual - gradient) @ whitened), gain)
    return Step(curvature, point, whitened, squared_norm, gain, target, is_solved=is_solved)


def minimize_in_box(
    product: Product, gradient: np.ndarray, low: np.ndarray, high: np.ndarray, accuracy: float, most_steps: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Minimise g'x + x'Hx / 2, from zero. Return x, the gradient there, and whether it reached that accuracy.

    Conjugate gradients run on the variables inside the box. They restart when one meets a wall, or when most of
    the gradient belongs to variables that want to leave one (Dostal, "Box constrained quadratic programming with
    proportioning and projections", 1997).
    """
    x, direction, free, leaving = np.zeros((4, len(gradient)))
    previous = np.inf
    enough = None
    for _ in range(most_steps):
        inside, at_walls = parameters.split_gradient(x, gradient, low, high, free, leaving)
        if enough is None:
            enough = accuracy**2 * (inside + at_walls)
        if inside + at_walls <= enough:
            return x, gradient, True
        restarts = at_walls > inside
        direction = -(free + leaving) if restarts else inside / previous * direction - free
        x, gradient, is_blocked = _move(product, x, gradient, direction, (low, high), accuracy)
        previous = np.inf if restarts or is_blocked else inside
    return x, gradient, False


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
    change = product(direction)
    curvature = float(direction @ change)
    fall = -float(gradient @ direction)
    best = fall / max(curvature, NO_CURVATURE * float(direction @ direction))
    end, room = np.empty((2, len(x)))
    nearest, cut, moved = parameters.step_in_box(x, direction, best, low, high, end, room)
    if best < nearest or cut < 0.5 * accuracy * moved:
        return end, gradient + best * change, False  # a wall that only grazes the step is not worth a restart
    walls = np.where(direction > 0, high, low)
    for length in best, math.sqrt(best * max(nearest, 1e-4 * best)):
        slid = np.where(room <= length, walls, x + length * direction)
        slid_change = product(slid - x)
        if (gradient + 0.5 * slid_change) @ (slid - x) < nearest * (0.5 * nearest * curvature - fall):
            return slid, gradient + slid_change, True
    stopped = np.where(room <= nearest, walls, np.clip(x + nearest * direction, low, high))
    return stopped, gradient + nearest * change, True
