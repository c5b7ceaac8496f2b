"""Signs that the objective has no minimum. A coefficient's size is never one of them."""

import math

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Moves
from fastlogit.optimize.curvature import Curvature
from fastlogit.optimize.matrix import MatrixCurvature


def _is_shown_by(problem: Problem, point: Point, direction: np.ndarray) -> bool:
    """Whether going on for ever in this direction helps some rows, harms none, and costs no penalty."""
    moves = problem.rows.moves(point.theta, np.where(problem.penalty.resists(direction), 0, direction))
    return moves.largest > 1e-3 and moves.harmful <= 1e-13 * moves.largest


def main_part(problem: Problem, point: Point, step: np.ndarray) -> tuple[np.ndarray, Moves]:
    """A step without its specks, which only polish the other estimates, and what that does to the rows."""
    lowest, highest = problem.rows.ranges
    effects = np.abs(step)
    problem.family.split(effects)[0][...] *= np.maximum(highest, -lowest)[:, None]
    direction = np.where(effects > 1e-5 * effects.max(), step, 0)
    return direction, problem.rows.moves(point.theta, direction)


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
