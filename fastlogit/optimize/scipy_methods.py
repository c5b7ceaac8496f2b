"""SciPy's methods. Each goes on for as long as the search keeps its curvature, which whitens the variables."""

import contextlib
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.optimize

from fastlogit.objective.problem import Point
from fastlogit.optimize.matrix import MatrixCurvature

if TYPE_CHECKING:
    from fastlogit.optimize.search import Search

_MOST_TRIALS = 4  # in one SciPy iteration; more show that the model is wrong
_MOST_PRODUCTS = 500  # in one trust-region step
_MOST_AXES = 24  # gradients, after which L-BFGS starts afresh
_UNLIMITED = 2**30  # the search counts the iterations


class _Trial(NamedTuple):
    u: np.ndarray
    gradient: np.ndarray
    point: Point


class _GaveUp(Exception):
    pass


class _Whitened:
    """The problem as SciPy sees it: the Hessian is near `unit` times the identity, and Newton's step has length 1.

    Both methods try that length first. They are stopped from the callback, by our own rule.
    """

    unit = 1.0

    def __init__(self, search: "Search") -> None:
        self.search, self.curvature, self.origin = search, search.curvature, search.point
        gradient = self.curvature.whitened_gradient(self.origin)
        self.length = math.sqrt(gradient @ gradient) or 1.0
        gradient = self.coordinates(gradient) * (self.unit / self.length)
        self.accepted = self.latest = _Trial(np.zeros_like(gradient), gradient, self.origin)
        self.n_trials = 0

    def coordinates(self, whitened: np.ndarray) -> np.ndarray:
        return whitened

    def vector(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        if self.latest.point is self.origin and not u.any():
            return 0.0, self.latest.gradient
        self.n_trials += 1
        if self.n_trials > _MOST_TRIALS:
            raise _GaveUp
        point = self.search.problem.evaluate(self.origin.theta + self.curvature.unwhiten(self.vector(u * self.length)))
        if point.value == math.inf:  # NaN stalls trust-ncg, and infinity fools L-BFGS-B: give a steep bowl
            return 1e3 * float(u @ u), 2e3 * u
        gradient = self.coordinates(self.curvature.whitened_gradient(point))
        self.latest = _Trial(u.copy(), gradient * (self.unit / self.length), point)
        return (point.value - self.origin.value) * self.unit / self.length**2, self.latest.gradient

    def after_iteration(self, intermediate_result: Any) -> None:
        # After a rejected step, the latest trial is not where SciPy stands.
        if self.latest is not self.accepted and np.array_equal(self.latest.u, intermediate_result.x):
            self.accept()

    def accept(self) -> None:
        self.accepted, self.n_trials = self.latest, 0
        if not self.search.advance(self.accepted.point):
            raise StopIteration

    def minimize(self, method: str, **arguments: Any) -> None:
        function, start = self.value_and_gradient, self.accepted.u
        with contextlib.suppress(_GaveUp):
            scipy.optimize.minimize(
                function, start, method=method, jac=True, callback=self.after_iteration, **arguments
            )


class _StoredHessian(_Whitened):
    """Multiplies by the stored matrix, which whitening has made the identity, with a BFGS update for each step."""

    unit = 1e-8  # SciPy solves for the step to a relative accuracy of sqrt(|gradient|), and here that is free

    def __init__(self, search: "Search") -> None:
        super().__init__(search)
        self.updates, self.weights = np.empty((0, search.problem.size)), np.empty(0)

    def hessp(self, u: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.unit * direction + (self.weights * (self.updates @ direction)) @ self.updates

    def accept(self) -> None:
        step, change = self.latest.u - self.accepted.u, self.latest.gradient - self.accepted.gradient
        expected = self.hessp(step, step)
        if step @ change > 1e-6 * (step @ expected) > 0:
            self.updates = np.vstack([self.updates, change, expected])
            self.weights = np.append(self.weights, [1 / (step @ change), -1 / (step @ expected)])
        super().accept()


class _ExactHessian(_Whitened):
    """Multiplies by the true Hessian, at the cost of a pass."""

    unit = 0.1
    n_products = 0

    def hessp(self, u: np.ndarray, direction: np.ndarray) -> np.ndarray:
        self.n_products += 1
        if self.n_products > _MOST_PRODUCTS:  # SciPy's inner loop has no limit; zero curvature ends it
            return np.zeros_like(direction)
        product = self.search.problem.hessp(self.search.point.theta, self.curvature.unwhiten(direction))
        return self.unit * self.curvature.whiten(product)

    def after_iteration(self, intermediate_result: Any) -> None:
        self.n_products = 0
        super().after_iteration(intermediate_result)


class _InSpan(_Whitened):
    """L-BFGS never leaves the span of the gradients that it has seen, so SciPy gets coordinates in a basis of that.

    Its own work, which is serial, then does not grow with the parameters, and it can afford to remember every step.
    """

    def __init__(self, search: "Search") -> None:
        self.axes, self.n_axes = np.empty((_MOST_AXES, search.problem.size)), 0
        super().__init__(search)

    def coordinates(self, whitened: np.ndarray) -> np.ndarray:
        if self.n_axes == len(self.axes):
            raise _GaveUp
        known, new, out = self.axes[: self.n_axes], self.axes[self.n_axes], np.zeros(len(self.axes))
        out[: self.n_axes] = shares = known @ whitened
        np.subtract(whitened, shares @ known, out=new)
        if (rest := math.sqrt(new @ new)) > 1e-7 * math.sqrt(shares @ shares):  # any less is rounding error
            new /= rest
            out[self.n_axes] = rest
            self.n_axes += 1
        return out

    def vector(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates[: self.n_axes] @ self.axes[: self.n_axes]

    def accept(self) -> None:
        super().accept()
        if self.n_axes == len(self.axes):
            raise StopIteration


def lbfgs(search: "Search") -> None:
    options = {"maxcor": _MOST_AXES, "ftol": 0, "gtol": 0, "maxiter": _UNLIMITED, "maxfun": _UNLIMITED}
    _InSpan(search).minimize("L-BFGS-B", options=options)


def trust_region(search: "Search") -> None:
    stored = isinstance(search.curvature, MatrixCurvature)
    whitened = _StoredHessian(search) if stored else _ExactHessian(search)
    radius = 1.001 if stored else 10.0
    options = {"initial_trust_radius": radius, "max_trust_radius": 1e12, "gtol": 1e-150, "maxiter": _UNLIMITED}
    whitened.minimize("trust-ncg", hessp=whitened.hessp, options=options)
