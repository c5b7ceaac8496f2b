"""Ways to move downhill. Each goes on for as long as the search keeps its curvature, which whitens the variables."""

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
_MOST_PROBES = 60
_MOST_PRODUCTS = 500  # in one trust-region step
_UNLIMITED = 2**30  # the search counts the iterations


class _Trial(NamedTuple):
    u: np.ndarray
    gradient: np.ndarray
    point: Point


class _Probe(NamedTuple):
    length: float
    rise: float
    slope: float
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
        gradient = self.curvature.whiten(self.origin.gradient)
        self.length = math.sqrt(gradient @ gradient) or 1.0
        self.accepted = self.latest = _Trial(np.zeros_like(gradient), gradient * (self.unit / self.length), self.origin)
        self.n_trials = 0

    def value_and_gradient(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        if self.latest.point is self.origin and not u.any():
            return 0.0, self.latest.gradient
        self.n_trials += 1
        if self.n_trials > _MOST_TRIALS:
            raise _GaveUp
        point = self.search.problem.evaluate(self.origin.theta + self.curvature.unwhiten(u * self.length))
        if point.value == math.inf:  # NaN stalls trust-ncg, and infinity fools L-BFGS-B: give a steep bowl
            return 1e3 * float(u @ u), 2e3 * u
        self.latest = _Trial(u.copy(), self.curvature.whiten(point.gradient) * (self.unit / self.length), point)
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
        self.updates: list[tuple[np.ndarray, float]] = []

    def hessp(self, u: np.ndarray, direction: np.ndarray) -> np.ndarray:
        product = self.unit * direction
        for vector, weight in self.updates:
            product += weight * (vector @ direction) * vector
        return product

    def accept(self) -> None:
        step, change = self.latest.u - self.accepted.u, self.latest.gradient - self.accepted.gradient
        expected = self.hessp(step, step)
        if step @ change > 1e-6 * (step @ expected) > 0:
            self.updates += (change, 1 / (step @ change)), (expected, -1 / (step @ expected))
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


def lbfgs(search: "Search") -> None:
    # SciPy's own work grows with memory times size, and on a very wide problem it rivals a pass.
    memory = 10 if search.problem.size < 20_000 else 5
    options = {"maxcor": memory, "ftol": 0, "gtol": 0, "maxiter": _UNLIMITED, "maxfun": _UNLIMITED}
    _Whitened(search).minimize("L-BFGS-B", options=options)


def trust_region(search: "Search") -> None:
    stored = isinstance(search.curvature, MatrixCurvature)
    whitened = _StoredHessian(search) if stored else _ExactHessian(search)
    radius = 1.001 if stored else 10.0
    options = {"initial_trust_radius": radius, "max_trust_radius": 1e12, "gtol": 1e-150, "maxiter": _UNLIMITED}
    whitened.minimize("trust-ncg", hessp=whitened.hessp, options=options)


def newton_cg(search: "Search") -> None:
    # Far from the optimum the quadratic model is poor, and solving it closely is a waste, until iterations run short.
    loosest = 0.3 if len(search.history.records) < 0.35 * search.settings.max_iter else 0.01
    search.solve_for_step(min(max(0.5 * math.sqrt(search.decrement), 0.03), loosest))
    line_search(search)


def line_search(search: "Search") -> None:
    """Take the search's own Newton step, at a length at which it helps.

    This serves L1 penalties and bounds, problems so small that SciPy's overhead would dominate, and the last
    digits, where the objective's rounding error hides progress but its slope still shows it.
    """
    problem, origin, step = search.problem, search.point, search.step
    penalty = problem.penalty

    def probe(length: float) -> _Probe:
        theta = step.target if length == 1 else penalty.clip(origin.theta + length * step.direction)
        point = problem.evaluate(theta)
        slope = float(point.gradient @ step.direction) + penalty.absolute_change(origin.theta, theta) / length
        return _Probe(length, point.value - origin.value, slope, point)

    short = start = _Probe(0.0, 0.0, -(step.gain + 0.5 * step.decrement), origin)
    trial = long = probe(1.0)
    for _ in range(_MOST_PROBES):
        fell = trial.rise <= 1e-4 * trial.length * start.slope
        hidden = max(trial.rise, -0.01 * start.slope) <= 1e-9 * origin.value and trial.slope <= -0.5 * start.slope
        if not (fell or hidden):
            long = trial
        elif trial.length == 1 or trial.slope > 0.9 * start.slope or -start.slope < 1e-14 * origin.value:
            short = trial
            break
        else:
            short = trial  # no curvature yet: what stopped the long step is a wall further on, such as an outlier
        length = _between(short, long)
        if not short.length < length < long.length:
            break
        trial = probe(length)
    if short.length == 1 and search.ladder.is_tiny and penalty.smooth and search.decrement > 0.1:
        # Curvature falls as rows leave the boundary, so early steps are short. A probe costs less than a matrix.
        steepness = min(short.slope / start.slope, 0.4)
        if steepness > 0.1 and (further := probe(1 + 2.5 * steepness)).rise < short.rise:
            short = further
    if short is not start:
        search.advance(short.point)


def _between(short: _Probe, long: _Probe) -> float:
    """Where the two tangents cross: the middle for a parabola, and the very corner for a hinge."""
    width = long.length - short.length
    if long.rise == math.inf or long.slope <= short.slope:
        return short.length + (0.01 if long.rise == math.inf else 0.5) * width
    share = (long.slope - (long.rise - short.rise) / width) / (long.slope - short.slope)
    return short.length + min(max(share, 1e-12), 0.8) * width
