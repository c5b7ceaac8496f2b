"""Minimise g'(x - start) + (x - start)' A (x - start) / 2 + sum_j l1_j |x_j| inside a box."""

import numpy as np
from scipy.linalg import lapack

from fastlogit.kernels import descent
from fastlogit.objective.penalty import Penalty
from fastlogit.optimize.curvature.base import NO_CURVATURE

_MOST_ROUNDS = 50


def minimize_quadratic(matrix: np.ndarray, gradient: np.ndarray, start: np.ndarray, penalty: Penalty) -> np.ndarray:
    """Coordinate descent finds which coordinates are free, and a linear solve finishes those exactly.

    Descent alone crawls where columns are nearly collinear, and cannot tell crawling from convergence.
    """
    x = start.copy()
    slope = gradient.copy()
    places = np.empty(len(start), np.int64)
    state = x, slope, penalty.l1, penalty.lower, penalty.upper
    gain = 0.0
    for _ in range(_MOST_ROUNDS):
        free = places[: descent.sweep(matrix, *state, places)]
        root = _factor(matrix.take(free, axis=0).take(free, axis=1))
        if root is not None:
            descent.slide(matrix, *state, free, root.T, np.empty(5 * len(free)))
        # A column that is nearly a copy of another can gain much from a tiny excess, so none is allowed.
        if root is not None and descent.worst_excess(*state) == 0:
            break
        before = gain
        gain = -(0.5 * (gradient + slope) @ (x - start) + penalty.absolute_change(start, x))
        if gain <= before:  # only rounding error is left
            break
    return x


def _factor(block: np.ndarray) -> np.ndarray | None:
    """The free columns may be aliased, so they get a ridge. It is the least that works, since it shortens steps."""
    for ridge in (10, 10 + len(block) / 10) if len(block) else ():
        root, failed = lapack.dpotrf(
            (block + NO_CURVATURE * ridge * np.eye(len(block))).T, lower=True, overwrite_a=True
        )
        if not failed:
            return root
    return None
