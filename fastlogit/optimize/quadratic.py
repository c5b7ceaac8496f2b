"""Minimise g'(x - start) + (x - start)' A (x - start) / 2 + sum_j l1_j |x_j| inside a box."""

import numpy as np
from scipy.linalg import lapack

from fastlogit.kernels import descent
from fastlogit.kernels.program import Program
from fastlogit.objective.penalty import Penalty

_MOST_ROUNDS = 50
_SWEEPS = 30
_RIDGES = 1e-13, 1e-10, 1e-7, 1e-4, 0.1


def minimize_quadratic(matrix: np.ndarray, gradient: np.ndarray, start: np.ndarray, penalty: Penalty) -> np.ndarray:
    """Coordinate descent finds which coordinates are free, and a linear solve finishes those exactly.

    Descent alone crawls where columns are nearly collinear, and cannot tell crawling from convergence.
    """
    x, slope = start.copy(), gradient.copy()
    program = Program(1, 1.0)
    program.add(descent.sweep, len(x), _SWEEPS, matrix, penalty.l1, penalty.lower, penalty.upper, x, slope)
    first, gain = np.abs(penalty.violation(x, slope)).max(), 0.0
    for _ in range(_MOST_ROUNDS):
        program.run(1)
        _solve_free(matrix, slope, x, penalty)
        allowed = 1e-7 * first + 1e-10 * penalty.l1
        if (np.abs(penalty.violation(x, slope)) <= allowed)[~penalty.is_free(x)].all():
            break
        gain, before = -(0.5 * (gradient + slope) @ (x - start) + penalty.absolute_change(start, x)), gain
        if gain <= before * (1 + 1e-9):  # only rounding error is left
            break
    return x


def _solve_free(matrix: np.ndarray, slope: np.ndarray, x: np.ndarray, penalty: Penalty) -> None:
    """Move the free coordinates to their minimum, in place, short of crossing a zero or a bound."""
    free = np.flatnonzero(penalty.is_free(x))
    if not len(free):
        return
    rows, moved = matrix[free], x[free]
    block = rows.take(free, axis=1)
    for ridge in _RIDGES:  # the free columns may be aliased
        block.reshape(-1)[:: len(free) + 1] += ridge
        root, failed = lapack.dpotrf(block.T, lower=True)
        if not failed:
            break
    else:
        return
    l1_slope, lower, upper = (part[free] for part in penalty.orthant(x, slope))
    program = Program(1, 1.0)
    program.add(descent.slide, len(free), root, slope[free] + l1_slope, lower, upper, moved, np.empty(len(free)))
    program.run(1)
    slope += (moved - x[free]) @ rows
    x[free] = moved
