"""Minimise g'(x - start) + (x - start)' A (x - start) / 2 + sum_j l1_j |x_j| inside a box."""

import numpy as np
from scipy.linalg import lapack

from fastlogit.kernels import descent
from fastlogit.objective.penalty import Penalty

_MOST_ROUNDS = 50
_RIDGES = 1e-13, 1e-10, 1e-7, 1e-4, 0.1


def minimize_quadratic(matrix: np.ndarray, gradient: np.ndarray, start: np.ndarray, penalty: Penalty) -> np.ndarray:
    """Coordinate descent finds which coordinates are free, and a linear solve finishes those exactly.

    Descent alone crawls where columns are nearly collinear, and cannot tell crawling from convergence.
    """
    x, slope, places = start.copy(), gradient.copy(), np.empty(len(start), np.int64)
    state = x, slope, penalty.l1, penalty.lower, penalty.upper
    allowed, gain = 1e-7 * descent.worst_excess(*state, True), 0.0
    for _ in range(_MOST_ROUNDS):
        free = places[: descent.sweep(matrix, *state, places)]
        if len(free) and (root := _factor(matrix.take(free, axis=0).take(free, axis=1))) is not None:
            descent.slide(matrix, *state, free, root, np.empty(5 * len(free)))
        if descent.worst_excess(*state, False) <= allowed:
            break
        gain, before = -(0.5 * (gradient + slope) @ (x - start) + penalty.absolute_change(start, x)), gain
        if gain <= before * (1 + 1e-9):  # only rounding error is left
            break
    return x


def _factor(block: np.ndarray) -> np.ndarray | None:
    """The upper Cholesky factor, with as little ridge as will do: the free columns may be aliased."""
    for ridge in _RIDGES:
        block.reshape(-1)[:: len(block) + 1] += ridge
        root, failed = lapack.dpotrf(block.T, lower=True)
        if not failed:
            return root.T
    return None
