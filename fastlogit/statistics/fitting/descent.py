"""BFGS from a good first model of the curvature, within a subspace.

SciPy's line searches stop when the value no longer falls visibly, which leaves half the digits of a minimum unknown.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastlogit.statistics.fitting.likelihood import LOSS_NOISE

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
_MOST_STEPS, _MOST_HALVINGS, _MOST_SETBACKS = 500, 50, 3


class Minimum(NamedTuple):
    theta: np.ndarray
    value: float
    gradient: np.ndarray
    converged: bool


def descend(function: Function, theta: np.ndarray, root: np.ndarray, tol: float) -> Minimum:
    """Move within the span of `root`, taking `root @ root.T` for the inverse Hessian. `tol` is in standard errors."""
    (value, gradient), root, n_setbacks = function(theta), root.copy(), 0
    for _ in range(_MOST_STEPS if value < np.inf else 0):
        slope = gradient @ root
        decrement, step = float(slope @ slope), -root @ slope
        if decrement <= tol**2 or n_setbacks >= _MOST_SETBACKS:
            return Minimum(theta, value, gradient, True)
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            new_value, new_gradient = function(theta + length * step)
            if new_value <= value - 1e-4 * length * decrement + LOSS_NOISE * abs(value):
                break
        else:
            return Minimum(theta, value, gradient, decrement <= LOSS_NOISE * abs(value))
        new_slope = new_gradient @ root
        n_setbacks += decrement <= min(new_slope @ new_slope, 1e-3 * LOSS_NOISE * abs(value))
        change = new_slope - slope
        if (bend := -length * float(slope @ change)) > 0:  # the BFGS update, applied to the root
            root -= np.outer(length * step, slope / np.sqrt(bend * decrement) + change / bend)
        theta, value, gradient = theta + length * step, new_value, new_gradient
    return Minimum(theta, value, gradient, False)


def descend_holding(
    function: Function,
    starts: list[np.ndarray],
    root: np.ndarray,
    parameters: np.ndarray,
    values: np.ndarray,
    tol: float,
) -> Minimum:
    """The least value that the starts lead to, with some parameters fixed."""
    held, paths = hold(root, parameters)
    found = []
    for start in starts:
        outright = start.copy()
        outright[parameters] = values
        guesses = start + paths @ (values - start[parameters]), outright
        found.append(descend(function, min(guesses, key=lambda guess: function(guess)[0]), held, tol))
    return min(found, key=lambda each: each.value)


def hold(root: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A root that leaves some parameters alone, and the cheapest moves that change each of them by one."""
    axes, triangle = np.linalg.qr(root[parameters].T)
    along = root @ axes
    held = root - along @ axes.T
    held[parameters] = 0
    return held, scipy.linalg.solve_triangular(triangle, along.T).T
