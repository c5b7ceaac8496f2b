"""Minimise g'(x - start) + (x - start)' A (x - start) / 2 + sum_j l1_j |x_j| inside a box."""

import numpy as np
from scipy.linalg import lapack

from fastlogit.kernels import descent
from fastlogit.kernels.program import Program
from fastlogit.objective.penalty import Penalty

_MOST_ROUNDS = 200
_SWEEPS = 30
_RIDGES = 1e-13, 1e-10, 1e-7, 1e-4, 0.1


def minimize_quadratic(matrix: np.ndarray, gradient: np.ndarray, start: np.ndarray, penalty: Penalty) -> np.ndarray:
    """Coordinate descent finds which coordinates are free, and a linear solve finishes those exactly.

    Descent alone crawls where columns are nearly collinear, and cannot tell crawling from convergence.
    """
    x, slope = start.copy(), gradient.copy()
    program = Program(1, 1.0)
    program.add(descent.sweep, len(x), _SWEEPS, matrix, penalty.l1, penalty.lower, penalty.upper, x, slope)
    first = np.abs(penalty.violation(x, slope)).max()
    for _ in range(_MOST_ROUNDS):
        program.run(1)
        if _solve_free(matrix, slope, x, penalty):
            allowed = 1e-7 * first + 1e-10 * penalty.l1 + 1e-15 * np.abs(x)
            if (np.abs(penalty.violation(x, slope)) <= allowed)[~penalty.is_free(x)].all():
                break
    return x


def _solve_free(matrix: np.ndarray, slope: np.ndarray, x: np.ndarray, penalty: Penalty) -> bool:
    """Move the free coordinates toward their minimum, in place. Return whether no zero or bound was in the way."""
    free = np.flatnonzero(penalty.is_free(x))
    if not len(free):
        return True
    rows, here = matrix[free], x[free]
    block, pull = rows[:, free], slope[free] + penalty.l1[free] * np.sign(here)
    for ridge in _RIDGES:  # the free columns may be aliased
        _, newton, failed = lapack.dposv(block + ridge * np.eye(len(free)), -pull)
        if not failed:
            break
    lower, upper = (side[free] for side in penalty.orthant(x, slope)[1:])
    clipped = np.clip(here + newton, lower, upper)
    blocked = np.flatnonzero(clipped != here + newton)
    new = clipped
    if len(blocked):
        lengths = (clipped - here)[blocked] / newton[blocked]
        stopped = np.clip(here + lengths.min() * newton, lower, upper)
        stopped[blocked[lengths.argmin()]] = clipped[blocked[lengths.argmin()]]
        new = min(clipped, stopped, key=lambda end: (end - here) @ (pull + 0.5 * block @ (end - here)))
    slope += (new - here) @ rows
    x[free] = new
    return not len(blocked)
