"""Profile intervals: where the least loss with one parameter held rises by half a chi-squared quantile."""

import functools
import math

import numpy as np
import scipy.optimize

from fastlogit.exceptions import ConvergenceWarning, warn
from fastlogit.statistics.fitting.descent import Function, Minimum, descend, descend_holding, hold
from fastlogit.statistics.fitting.firth import minima, other_starts, penalised
from fastlogit.statistics.inference.fit import Fit

_INNER_TOL = 1e-6  # the loss is then right to its square
_LAST_CORRECTION = 1e-5  # of Newton's method for the limit, so again the error is about its square
_MOST_STEPS, _MOST_BRANCHES = 60, 6
_ROUGH_TOL = 1e-2
# Doublings of the distance before a separated term's limit is called infinite: towards its estimate, and away.
_MOST_TOWARDS, _MOST_AWAY = 50, 12


def objective(fit: Fit) -> Function:
    """What the fit minimised."""
    likelihood = fit.estimate.likelihood(fit.rows)
    return functools.partial(penalised, likelihood) if fit.firth else likelihood.evaluate


def profile_intervals(fit: Fit, places: np.ndarray, z: float) -> np.ndarray:
    function, estimate, limits = objective(fit), fit.estimate, np.full((len(places), 2), np.nan)
    least, gradient = function(estimate.theta)
    likelihood, root = estimate.likelihood(fit.rows), estimate.curvature.root
    starts = other_starts(likelihood, estimate.theta, root) if fit.firth else []
    peaks = [(estimate.theta, root)]
    for other in minima(likelihood, Minimum(estimate.theta, least, gradient, True), starts):
        if least < other.value < least + z * z / 2:
            peaks.append((other.theta, likelihood.measure(other.theta).root))
    design_root = likelihood.measure_design().root if estimate.signs[places].any() else None
    for row, place in enumerate(places):
        if fit.finite[place]:
            limits[row] = [_outermost_limit(function, peaks, starts, place, least, side * z) for side in (-1, 1)]
        elif (sign := estimate.signs[place]) and design_root is not None:
            walk = _Walk(function, likelihood.null_theta(), design_root, place, least + z * z / 2)
            limits[row] = sorted([walk.crossing(sign), sign * np.inf])
    if (np.isnan(limits).any(axis=1) & fit.finite[places]).any():
        warn("The search for some profile limits did not converge, and they are NaN.", ConvergenceWarning)
    return limits


def _outermost_limit(
    function: Function, peaks: list[tuple[np.ndarray, np.ndarray]], starts: list[np.ndarray], place: int, least: float,
    z: float,
) -> float:  # fmt: skip
    """Firth's profile can have several branches. Follow each peak's, and any other that is higher at the limit."""
    side, (best, root) = math.copysign(1, z), peaks[0]
    limit = side * np.fmax.reduce([side * _finite_limit(function, *peak, place, least, z) for peak in peaks])
    for _ in range(_MOST_BRANCHES if starts and math.isfinite(limit) else 0):
        other = descend_holding(function, [best, *starts], root, np.array([place]), np.array([limit]), _ROUGH_TOL)
        if other.value > least + z * z / 2 - _ROUGH_TOL**2:
            break
        limit = side * np.fmax(side * limit, side * _finite_limit(function, other.theta, root, place, least, z))
    return float(limit)


def _finite_limit(function: Function, theta: np.ndarray, root: np.ndarray, place: int, least: float, z: float) -> float:
    """Newton's method on the root of the deviance's rise, which is nearly linear, kept within a bracket."""
    held, path = hold(root, np.array([place]))
    path = path[:, 0] * math.copysign(math.hypot(*root[place]), z)  # one standard error, on the side wanted
    distance, inner, outer, heading = abs(z), 0.0, math.inf, path
    for _ in range(_MOST_STEPS):
        found, target = descend(function, theta + distance * heading, held, _INNER_TOL), math.nan
        rise = math.sqrt(2 * max(found.value - least, 0))
        if found.converged:
            heading, slope = (found.theta - theta) / distance, float(found.gradient @ path)
            target = distance + (abs(z) - rise) * rise / slope if slope > 0 else math.inf
            if abs(target - distance) <= _LAST_CORRECTION * distance:
                return float(theta[place] + target * path[place])
        inner, outer = (distance, outer) if rise < abs(z) else (inner, distance)
        distance = min(target, 4 * distance) if inner < target < outer else min((inner + outer) / 2, 4 * distance)
    return math.nan


class _Walk:
    """The profile of a separated parameter, which falls all the way to infinity. It starts from the null model."""

    def __init__(self, function: Function, start: np.ndarray, root: np.ndarray, place: int, level: float) -> None:
        self.function, self.start, self.level, self.place = function, start, level, place
        self.held, path = hold(root, np.array([place]))
        self.path = path[:, 0] * math.hypot(*root[place])
        self.solved: dict[float, tuple[np.ndarray, float]] = {}

    def excess(self, distance: float) -> float:
        if distance not in self.solved:
            guesses = [self.start + distance * self.path]
            if self.solved:
                near = min(self.solved, key=lambda known: abs(known - distance))
                theta = self.solved[near][0]
                guesses.append(theta + (distance - near) * self.path)
                if near:
                    guesses.append(self.start + (theta - self.start) * distance / near)
            found = descend(self.function, min(guesses, key=lambda guess: self.function(guess)[0]), self.held, 1e-9)
            self.solved[distance] = found.theta, min(found.value, 1e300) - self.level
        return self.solved[distance][1]

    def crossing(self, sign: int) -> float:
        outside = self.excess(0.0) > 0
        before, distance = 0.0, float(sign if outside else -sign)
        for _ in range(_MOST_TOWARDS if outside else _MOST_AWAY):
            if (self.excess(distance) > 0) != outside:
                found = scipy.optimize.brentq(self.excess, before, distance, xtol=1e-9, rtol=1e-9)
                return float(self.start[self.place] + found * self.path[self.place])
            before, distance = distance, 2 * distance
        return -sign * math.inf
