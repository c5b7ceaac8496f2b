"""Signs that the objective has no minimum. A coefficient's size is never one of them."""

import math

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Moves
from fastlogit.optimize.curvature import Curvature
from fastlogit.optimize.matrix import MatrixCurvature

_EPSILON = np.finfo(np.float64).eps
_SPECK = 1e-5  # of the largest effect in a step


def _is_shown_by(problem: Problem, point: Point, direction: np.ndarray) -> bool:
    """Whether going on for ever in this direction helps some rows, harms none, and costs no penalty."""
    moves = problem.rows.moves(point.theta, np.where(problem.penalty.resists(direction), 0, direction))
    return moves.largest > 1e-3 and moves.harmful <= 1e-13 * moves.largest


def main_part(problem: Problem, point: Point, step: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, Moves]:
    """A step without its specks, which only polish the other estimates, and what that does to the rows.

    If a flag separates, the rows that still have curvature share one value of it, and must not move at all. The
    columns' `means`, weighted by curvature, show which value that is.
    """
    (lowest, highest), family, can_centre = problem.rows.ranges, problem.family, problem.can_centre[:, None]
    values = np.array([lowest, highest, np.clip(0, lowest, highest)])
    usual = np.choose(np.abs(values - means).argmin(axis=0), values)[:, None] * can_centre
    coef, intercepts = family.split(direction := step.copy())
    effects = np.abs(coef) * np.maximum(highest[:, None] - usual, usual - lowest[:, None])
    largest = max(effects.max(initial=0), np.abs(intercepts + family.intercept_sign * (coef * usual).sum(axis=0)).max())
    is_kept = effects > _SPECK * largest
    intercepts += family.intercept_sign * (coef * np.where(is_kept, usual, means[:, None] * can_centre)).sum(axis=0)
    intercepts *= np.abs(intercepts) > _SPECK * largest
    coef *= is_kept
    intercepts -= family.intercept_sign * (coef * usual).sum(axis=0)
    moves, rounding = problem.rows.moves(point.theta, direction), 4 * _EPSILON * np.abs(coef * usual).sum()
    return direction, Moves(moves.largest, moves.harmful if moves.harmful > rounding else 0.0)


def is_complete(problem: Problem, point: Point) -> bool:
    """Whether the current coefficients already put every row on its own side."""
    if point.value >= math.log(2) * problem.mean_weight:
        return False
    # A penalty or bound so weak that the objective all but vanishes is as good as none.
    vanished = point.value <= 1e-22 * problem.mean_weight
    return vanished or (problem.may_separate and _is_shown_by(problem, point, point.theta))


def is_hidden(problem: Problem, point: Point, curvature: Curvature) -> bool:
    """Whether a direction without curvature moves rows. An aliased one does not; a separated one does."""
    if not (problem.may_separate and isinstance(curvature, MatrixCurvature)):
        return False
    direction = curvature.flat_direction()
    if direction is None:
        return False
    direction = np.where(problem.penalty.resists(direction), 0, direction)
    return any(problem.rows.moves(point.theta, sign * direction).harmful > 1e-4 for sign in (1, -1))
