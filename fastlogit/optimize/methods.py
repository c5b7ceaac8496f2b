"""Ways to move downhill. Each goes on for as long as the search keeps its curvature, which whitens the variables."""

import contextlib
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.optimize

from fastlogit.objective.problem import Point
from fastlogit.optimize.matrix import MatrixCurvature

if TYPE_CHECKING:
    from fastlogit.optimize.search import Search

_MOST_TRIALS = 40
_MOST_PRODUCTS = 500  # in one trust-region step
_UNLIMITED = 2**30  # the search counts the iterations


class _Whitened:
    """The problem as SciPy sees it: the Hessian is near the identity, and the Newton step has length 1.

    Both methods try that length first. They are stopped from the callback, by our own rule.
    """

    def __init__(self, search: "Search") -> None:
        self.search, self.curvature, self.origin = search, search.curvature, search.point
        self.first_gradient = self.curvature.whiten(self.origin.gradient)
        self.length = math.sqrt(self.first_gradient @ self.first_gradient) or 1.0
        self.start = np.zeros_like(self.first_gradient)
        self.latest = self.start, self.origin
        self.n_trials = self.n_products = 0

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        if self.latest[1] is self.origin and not u.any():
            return 0.0, self.first_gradient / self.length
        self.n_trials += 1
        if self.n_trials > _MOST_TRIALS:
            raise _GaveUp
        point = self.search.problem.evaluate(self.origin.theta + self.curvature.unwhiten(u * self.length))
        self.latest = u.copy(), point
        if point.value == math.inf:  # NaN stalls trust-ncg, and infinity fools L-BFGS-B: give a steep bowl
            return 1e3 * float(u @ u), 2e3 * u
        rise = (point.value - self.origin.value) / self.length**2
        return rise, self.curvature.whiten(point.gradient) / self.length

    def hessp(self, u: np.ndarray, direction: np.ndarray) -> np.ndarray:
        if isinstance(self.curvature, MatrixCurvature):
            return direction  # the stored matrix, whitened by its own factor
        self.n_products += 1
        if self.n_products > _MOST_PRODUCTS:  # SciPy's inner loop has no limit; zero curvature ends it
            return np.zeros_like(direction)
        step = self.curvature.unwhiten(direction)
        return self.curvature.whiten(self.search.problem.hessp(self.search.point.theta, step))

    def after_iteration(self, intermediate_result: Any) -> None:
        u, point = self.latest
        self.n_products = 0
        if point is not self.search.point and np.array_equal(u, intermediate_result.x):  # else it was rejected
            self.n_trials = 0
            if not self.search.advance(point):
                raise StopIteration

    def minimize(self, method: str, **arguments: Any) -> None:
        with contextlib.suppress(_GaveUp):
            scipy.optimize.minimize(
                self.value_and_gradient,
                self.start,
                method=method,
                jac=True,
                callback=self.after_iteration,
                **arguments,
            )


class _GaveUp(Exception):
    pass


def lbfgs(search: "Search") -> None:
    # SciPy's own work grows with memory times size, and on a very wide problem it rivals a pass.
    memory = 10 if search.problem.size < 20_000 else 5
    options = {"maxcor": memory, "ftol": 0, "gtol": 0, "maxiter": _UNLIMITED, "maxfun": _UNLIMITED}
    _Whitened(search).minimize("L-BFGS-B", options=options)


def trust_region(search: "Search") -> None:
    whitened = _Whitened(search)
    radius = 1.001 if isinstance(search.curvature, MatrixCurvature) else 10.0
    options = {
        "initial_trust_radius": radius,
        "max_trust_radius": 1e12,
        "gtol": 1e-150,
        "maxiter": _UNLIMITED,
    }
    whitened.minimize("trust-ncg", hessp=whitened.hessp, options=options)


def line_search(search: "Search") -> None:
    """Take the search's own Newton step, shortened until it helps.

    This serves L1 penalties and bounds, problems so small that SciPy's overhead would dominate, and the last
    digits, where the objective's rounding error hides progress but its slope still shows it.
    """
    problem, origin, step = search.problem, search.point, search.step
    penalty = problem.penalty

    def slope(point: Point, length: float) -> float:
        absolute_change = penalty.absolute_change(origin.theta, point.theta)
        return float(point.gradient @ step.direction) + absolute_change / length

    length = 1.0
    for _ in range(_MOST_TRIALS):
        point = problem.evaluate(step.target if length == 1 else penalty.clip(origin.theta + length * step.direction))
        rise = point.value - origin.value
        if rise <= -1e-4 * length * step.gain or (
            rise <= 1e-9 * origin.value and slope(point, length) <= 0.5 * step.decrement
        ):
            search.advance(point)
            return
        # The minimum of the parabola that fits what was seen, kept within sensible limits.
        fall = 2 * length * step.gain
        length *= min(max(0.5 * fall / (rise + fall), 0.1 if rise < math.inf else 0.01), 0.5) if rise > 0 else 0.5
