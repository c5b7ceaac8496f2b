"""Plain Newton steps for a problem so small that the engine's care would cost more than the arithmetic."""

import numpy as np
from scipy.linalg import lapack

from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.rows import Rows
from fastlogit.statistics.fitting.likelihood import against_reference, to_raw

_MOST_COST = 3e5  # rough nanoseconds for a Hessian
_MOST_STEPS = 9
_LAST_MOVE = 3e-4  # of any row's predictor. What is left is about its square
_LEAST_PIVOT = 1e-8  # of a parameter's own curvature


def is_small(rows: Rows) -> bool:
    return not rows.is_sharded and rows.hessian_cost < _MOST_COST


def solve_if_easy(rows: Rows, free: np.ndarray, intercept: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Nearly the optimum, and the columns' centres. None at any sign of aliasing, separation or too long a step."""
    if not (is_small(rows) and len(free)):
        return None
    problem, before = Problem(rows, make_penalty(rows.family, rows.n_columns, 0.0), intercept), np.inf
    theta = against_reference(problem.family, problem.null_theta())
    loss, gradient = rows.evaluate(theta)  # it finds the ranges too, on which the basis rests
    axes, block = to_raw(problem.family, problem.basis, np.eye(problem.size)[:, free]), np.ix_(free, free)
    for _ in range(_MOST_STEPS):
        matrix = rows.hessian(theta, problem.basis, True)[block]
        factor, scaled_step, failed = lapack.dposv(matrix, gradient @ axes)
        if failed or not (loss < before and (factor.diagonal() ** 2 > _LEAST_PIVOT * matrix.diagonal()).all()):
            return None
        theta = theta - (step := axes @ scaled_step)
        if problem.move_bound(step) < _LAST_MOVE:
            return theta, problem.basis.centre
        before, (loss, gradient) = loss, rows.evaluate(theta)
    return None
