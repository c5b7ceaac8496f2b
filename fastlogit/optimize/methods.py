"""The ways to get from one point to a better one: SciPy's two methods, and a line search.

SciPy sees the problem in variables that the curvature has whitened, and scaled so that the gradient has length 1.
The Hessian is then near the identity, and a step of length 1, which both methods try first, is near Newton's.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.bfgs import Product
from fastlogit.optimize.conjugate import MOST_PRODUCTS
from fastlogit.optimize.curvature.base import Curvature, Step

_MOST_AXES = 40  # gradients, after which L-BFGS starts afresh
_MOST_AXIS_VALUES = 2**23  # with very many parameters there are fewer axes, down to a quarter
_MOST_TRIALS = 4  # in one of its iterations; more show that the curvature is wrong
_MOST_PROBES = 60
_LONGEST = 1e4  # a step's length, in steps of the curvature's own


class Move(NamedTuple):
    point: Point
    whitened: np.ndarray  # the step that led there
    radius: float = math.inf  # the longest whitened step to try next


def trust_region(
    problem: Problem, origin: Point, curvature: Curvature, product: Product, accuracy: float, radius: float
) -> Move | None:
    """One iteration of `trust-ncg`, which solves for the Newton step until its residual has shrunk by `accuracy`.

    A rejected step is shortened by the line search, which wastes no products (Nocedal and Yuan, "Combining trust
    region and line search techniques", 1998).
    """
    gradient = curvature.whitened_gradient(origin)
    length = math.sqrt(gradient @ gradient)
    if not length or not radius / length > 0:  # the gradient can overflow where the curvature is out of date
        return None
    unit = accuracy**2  # SciPy's accuracy is the root of the gradient's length
    trials: list[tuple[np.ndarray, Point]] = []
    n_products = 0

    def value(u: np.ndarray) -> float:
        if not u.any():
            return 0.0
        trials.append((u * length, problem.evaluate(origin.theta + curvature.unwhiten(u * length))))
        return min(trials[-1][1].value - origin.value, length**2) * unit / length**2  # infinity would give NaN

    def jacobian(u: np.ndarray) -> np.ndarray:
        is_known = u.any() and trials[-1][1].value < origin.value
        return (curvature.whitened_gradient(trials[-1][1]) if is_known else gradient) * (unit / length)

    def hessp(u: np.ndarray, direction: np.ndarray) -> np.ndarray:
        nonlocal n_products
        n_products += 1  # SciPy's inner loop has no limit, but zero curvature ends it
        return unit * product(direction) if n_products <= MOST_PRODUCTS else np.zeros_like(direction)

    options = {"initial_trust_radius": min(radius / length, _LONGEST), "max_trust_radius": math.inf}
    options |= {"gtol": 0, "maxiter": 1}
    start = np.zeros_like(gradient)
    found = scipy.optimize.minimize(value, start, method="trust-ncg", jac=jacobian, hessp=hessp, options=options)
    if not trials:
        return None
    whitened, point = trials[-1]
    if found.x.any():
        # If the slope has hardly changed, the minimum along this step is far off, and the region grows to reach it.
        change = 1 - (curvature.whitened_gradient(point) @ whitened) / (gradient @ whitened)
        growth = max(2, 0.5 / max(change, 1 / _LONGEST))
        return Move(point, whitened, max(radius, growth * math.sqrt(whitened @ whitened)))
    move = line_search(problem, Step.newton(curvature, origin, whitened), first=point)
    return move and move._replace(radius=2 * math.sqrt(move.whitened @ move.whitened))


class _GaveUp(Exception):
    pass


class _Span:
    """L-BFGS never leaves the span of the gradients that it has seen, so SciPy gets coordinates in a basis of that.

    Its own work, which is serial, then does not grow with the parameters, and it can afford to remember every step.
    """

    def __init__(self, size: int) -> None:
        self.most_axes = min(max(_MOST_AXIS_VALUES // size, _MOST_AXES // 4), _MOST_AXES)
        self.axes = np.empty((self.most_axes, size))
        self.n_axes = 0

    def coordinates(self, vector: np.ndarray) -> np.ndarray:
        """Gram-Schmidt: the part of `vector` that is outside the span becomes a new axis."""
        if self.n_axes == self.most_axes:
            raise _GaveUp
        known = self.axes[: self.n_axes]
        shares = known @ vector
        coordinates = np.zeros(self.most_axes)
        coordinates[: self.n_axes] = shares
        new = np.subtract(vector, shares @ known, out=self.axes[self.n_axes])
        if (rest := math.sqrt(new @ new)) > 1e-7 * math.sqrt(shares @ shares):  # any less is rounding error
            new /= rest
            coordinates[self.n_axes] = rest
            self.n_axes += 1
        return coordinates

    def vector(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates[: self.n_axes] @ self.axes[: self.n_axes]


def lbfgs(problem: Problem, origin: Point, curvature: Curvature, accept: Callable[[Move], bool]) -> None:
    """Run `L-BFGS-B`, and hand each of its steps to `accept`, until that returns False."""
    gradient = curvature.whitened_gradient(origin)
    length = math.sqrt(gradient @ gradient) or 1.0
    span = _Span(len(gradient))
    first_gradient = span.coordinates(gradient) / length
    position = np.zeros_like(gradient)
    trials: list[tuple[np.ndarray, Point]] = []

    def value_and_gradient(u: np.ndarray) -> tuple[float, np.ndarray]:
        if not u.any():
            return 0.0, first_gradient
        if len(trials) == _MOST_TRIALS:
            raise _GaveUp
        whitened = span.vector(u * length)
        point = problem.evaluate(origin.theta + curvature.unwhiten(whitened))
        trials.append((whitened, point))
        if point.value == math.inf:  # that would fool L-BFGS-B, so it gets a steep bowl
            return 1e3 * float(u @ u), 2e3 * u
        return (point.value - origin.value) / length**2, span.coordinates(curvature.whitened_gradient(point)) / length

    def after_iteration(intermediate_result: Any) -> None:
        nonlocal position
        if not trials or not trials[-1][1].value < origin.value:
            raise StopIteration
        whitened, point = trials.pop()
        trials.clear()
        move = Move(point, whitened - position)
        position = whitened
        if not accept(move) or span.n_axes == span.most_axes:
            raise StopIteration

    options = {"maxcor": span.most_axes, "ftol": 0, "gtol": 0}
    start = np.zeros(span.most_axes)
    with contextlib.suppress(_GaveUp):
        scipy.optimize.minimize(
            value_and_gradient, start, method="L-BFGS-B", jac=True, callback=after_iteration, options=options
        )


class _Probe(NamedTuple):
    length: float
    rise: float  # of the objective, from the origin
    slope: float
    point: Point


def line_search(
    problem: Problem,
    step: Step,
    *,
    first: Point | None = None,
    longest: float = 1.0,
    may_extend: bool = False,
) -> Move | None:
    """Take `step` at a length at which it helps. None if there is none.

    Parameters
    ----------
    first
        The point at length 1, if it is known.
    longest
        A greater length, which is taken if it does no harm that rounding could not explain.
    may_extend
        Whether to go past length 1 while the objective still falls steeply.
    """
    origin = step.origin
    penalty = problem.penalty
    magnitude = problem.magnitude(origin)

    def probe(length: float, point: Point | None = None) -> _Probe:
        point = point or problem.evaluate(penalty.clip(step.end(length)))
        slope = float(point.gradient @ step.direction) + penalty.absolute_change(origin.theta, point.theta) / length
        return _Probe(length, point.value - origin.value, slope, point)

    while longest > 1:
        trial = probe(longest)
        # Separated rows have no gain left to show. Any others could swing to and fro for ever within that margin.
        if trial.rise <= problem.may_separate * problem.rounding_level(trial.point.theta) ** 2 * magnitude:
            return Move(trial.point, longest * step.whitened)
        longest /= 4
    start = _Probe(0.0, 0.0, -(step.gain + 0.5 * step.squared_norm), origin)
    found = _backtrack(probe, start, probe(1.0, first), magnitude)
    # Curvature falls as rows leave the boundary, so far from the optimum Newton's step is too short.
    while may_extend and 1 <= found.length < _LONGEST and start.slope < -1e-6 * magnitude:
        steepness = found.slope / start.slope
        if steepness < 0.1 or (further := probe(found.length * min(1 + 2.5 * steepness, 2))).rise >= found.rise:
            break
        found = further
    return None if found is start else Move(found.point, found.length * step.whitened)


def _backtrack(probe: Callable[[float], _Probe], start: _Probe, trial: _Probe, magnitude: float) -> _Probe:
    """Shorten a step until it meets Wolfe's conditions (Nocedal and Wright, section 3.1).

    In the last digits, rounding error hides the objective's fall, but its slope still shows it (Hager and Zhang,
    "A new conjugate gradient method with guaranteed descent and an efficient line search", 2005).
    """
    short, long = start, trial
    for _ in range(_MOST_PROBES):
        fell = trial.rise <= 1e-4 * trial.length * start.slope
        is_blurred = max(trial.rise, -0.01 * start.slope) <= 1e-9 * magnitude
        if not (fell or (is_blurred and trial.slope <= -0.5 * start.slope)):
            long = trial
        elif trial.length == 1 or trial.slope > 0.9 * start.slope or -start.slope < 1e-14 * magnitude:
            return trial
        else:
            short = trial  # no curvature yet: what stopped the long step is a wall further on, such as an outlier
        length = _between(short, long)
        if not short.length < length < long.length:
            break
        trial = probe(length)
    return short


def _between(short: _Probe, long: _Probe) -> float:
    """Where the two tangents cross: the middle for a parabola, and the very corner for a hinge."""
    width = long.length - short.length
    if long.rise == math.inf or long.slope <= short.slope:
        return short.length + (0.01 if long.rise == math.inf else 0.5) * width
    share = (long.slope - (long.rise - short.rise) / width) / (long.slope - short.slope)
    return short.length + min(max(share, 1e-12), 0.8) * width
