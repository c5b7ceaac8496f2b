"""Profile intervals: where the least loss with one parameter held rises by half a chi-squared quantile."""

import math

import numpy as np
import scipy.optimize

from fastlogit.exceptions import ConvergenceWarning, warn
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature.information import Information
from fastlogit.optimize.exact import descend, design_information
from fastlogit.statistics.fitting.estimate import problem_of
from fastlogit.statistics.fitting.firth import ROUGH_TOL, FirthProblem, minima, other_starts
from fastlogit.statistics.inference.fit import Fit

_INNER_TOL = 1e-6  # the loss is then right to its square
_LAST_CORRECTION = 1e-5  # of Newton's method for the limit, so again the error is about its square
_MOST_STEPS = 60
_MOST_BRANCHES = 6
# Doublings of the distance before a separated term's limit is called infinite.
_MOST_TOWARDS_ESTIMATE = 50
_MOST_AWAY = 12


def objective(fit: Fit) -> Problem:
    """What the fit minimised."""
    likelihood = problem_of(fit.likelihood().rows, fit.estimate)
    return FirthProblem(likelihood, fit.estimate.information.basis) if fit.firth else likelihood


def least_holding(
    problem: Problem,
    starts: list[np.ndarray],
    information: Information,
    parameters: np.ndarray,
    values: np.ndarray,
    tol: float,
) -> tuple[Point, bool]:
    """The least value that the starts lead to with some parameters fixed, and whether its search converged."""
    constrained, paths = information.holding(parameters)
    found = []
    for start in starts:
        outright = start.copy()
        outright[parameters] = values
        guess = _best_guess(problem, [start + paths @ (values - start[parameters]), outright])
        found.append(descend(problem, guess, constrained, tol))
    return min(found, key=lambda each: each[0].value)


def _best_guess(problem: Problem, guesses: list[np.ndarray]) -> np.ndarray:
    return min(guesses, key=lambda guess: problem.evaluate(guess).value)


def profile_intervals(fit: Fit, places: np.ndarray, z: float) -> np.ndarray:
    problem = objective(fit)
    estimate = fit.estimate
    optimum = problem.evaluate(estimate.theta)
    level = optimum.value + z * z / 2
    peaks = [(estimate.theta, estimate.information)]
    starts = []
    if isinstance(problem, FirthProblem):
        starts = other_starts(problem, estimate.theta, estimate.information)
        lesser = [other.theta for other in minima(problem, optimum, starts) if optimum.value < other.value < level]
        peaks += [(theta, problem.information(theta)) for theta in lesser]
    design = design_information(problem, estimate.information.basis) if estimate.signs[places].any() else None
    limits = np.full((len(places), 2), np.nan)
    for row, place in enumerate(places):
        if fit.finite[place]:
            limits[row] = [_outermost_limit(problem, peaks, starts, place, optimum.value, side * z) for side in (-1, 1)]
        elif (sign := estimate.signs[place]) and design is not None:
            limits[row] = sorted([_SeparatedProfile(problem, design, place, level).crossing(sign), sign * np.inf])
    if (np.isnan(limits).any(axis=1) & fit.finite[places]).any():
        warn("The search for some profile limits did not converge, and they are NaN.", ConvergenceWarning)
    return limits


def _outermost_limit(
    problem: Problem,
    peaks: list[tuple[np.ndarray, Information]],
    starts: list[np.ndarray],
    place: int,
    least: float,
    z: float,
) -> float:
    """Firth's profile can have several branches. Follow each peak's, and any other that is higher at the limit."""
    side = math.copysign(1, z)
    best, information = peaks[0]
    limit = side * np.fmax.reduce([side * _finite_limit(problem, *peak, place, least, z) for peak in peaks])
    for _ in range(_MOST_BRANCHES if starts and math.isfinite(limit) else 0):
        other = least_holding(problem, [best, *starts], information, np.array([place]), np.array([limit]), ROUGH_TOL)[0]
        if other.value > least + z * z / 2 - ROUGH_TOL**2:
            break
        limit = side * np.fmax(side * limit, side * _finite_limit(problem, other.theta, information, place, least, z))
    return float(limit)


def _one_error_path(information: Information, place: int) -> tuple[Information, np.ndarray]:
    """The information with a parameter held, and the cheapest move that raises it by one standard error."""
    constrained, paths = information.holding(np.array([place]))
    return constrained, paths[:, 0] * math.hypot(*information.root[place])


def _finite_limit(
    problem: Problem, theta: np.ndarray, information: Information, place: int, least: float, z: float
) -> float:
    """Find where the root of the deviance's rise is z. It is nearly linear, which suits Newton's method."""
    constrained, path = _one_error_path(information, place)
    heading = path = path * math.copysign(1, z)
    distance = abs(z)
    inner = 0.0
    outer = math.inf
    for _ in range(_MOST_STEPS):
        found, converged = descend(problem, theta + distance * heading, constrained, _INNER_TOL)
        rise = math.sqrt(2 * max(found.value - least, 0))
        target = math.nan
        if converged:
            heading = (found.theta - theta) / distance
            slope = float(found.gradient @ path)
            target = distance + (abs(z) - rise) * rise / slope if slope > 0 else math.inf
            if abs(target - distance) <= _LAST_CORRECTION * distance:
                return float(theta[place] + target * path[place])
        inner, outer = (distance, outer) if rise < abs(z) else (inner, distance)
        distance = min(target if inner < target < outer else (inner + outer) / 2, 4 * distance)
    return math.nan


class _SeparatedProfile:
    """The profile of a separated parameter, which falls all the way to infinity. It starts from the null model."""

    def __init__(self, problem: Problem, design: Information, place: int, level: float) -> None:
        self.problem = problem
        self.start = problem.null_theta()
        self.level = level
        self.place = place
        self.constrained, self.path = _one_error_path(design, place)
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
            found = descend(self.problem, _best_guess(self.problem, guesses), self.constrained, 1e-9)[0]
            self.solved[distance] = found.theta, min(found.value, 1e300) - self.level
        return self.solved[distance][1]

    def crossing(self, sign: int) -> float:
        is_outside = self.excess(0.0) > 0
        before = 0.0
        distance = float(sign if is_outside else -sign)
        for _ in range(_MOST_TOWARDS_ESTIMATE if is_outside else _MOST_AWAY):
            if (self.excess(distance) > 0) != is_outside:
                found = scipy.optimize.brentq(self.excess, before, distance, xtol=1e-9, rtol=1e-9)
                return float(self.start[self.place] + found * self.path[self.place])
            before = distance
            distance *= 2
        return -sign * math.inf
