"""The one detector of separation, which is where the objective has no minimum.

The classes are separated if some direction helps a row, harms none, and meets no penalty (Albert and Anderson, "On
the existence of maximum likelihood estimates in logistic regression models", 1984). A coefficient's size is never
taken as a sign. Such a direction shows itself in one of four ways:

- The coefficients themselves are one: `is_complete`.
- The Newton step is one, while the rows that it helps still have curvature: `examine_drift`.
- Once they have none, it is a flat direction that moves rows, which an aliased one does not: `final_status`, `limit`.
- Where a search fails before any of those, one coefficient alone may be one: `has_separating_column`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Moves
from fastlogit.optimize import conjugate, methods
from fastlogit.optimize.curvature.base import NO_CURVATURE, Curvature
from fastlogit.optimize.curvature.information import Information, InformationCurvature
from fastlogit.optimize.records import Progress, Settings, Status
from fastlogit.optimize.stopping import DEFAULT_TOL

# The harm that a direction may do to some row, as a share of the largest move that it makes.
_HARMLESS = 1e-13  # rounding error
_NEARLY_HARMLESS = 1e-9  # worth trying at a great length, though it is no proof
_SLIGHT_HARM = 1e-7  # the error in a direction that was found as a flat one
_MINOR_HARM = 0.01  # worth trying at several times its length
_SPECK = 1e-5  # of the largest effect in a step

# Moves of a row's predictor.
_LEAST_MOVE = 1e-3  # with less, the coefficients are all but zero, and point nowhere
_OUT_OF_SIGHT = 1000.0  # its curvature then underflows
_FURTHEST_MOVE = 1e5  # beyond it, `_SLIGHT_HARM` would start to fit the other rows

_NO_LOSS = 1e-22  # in units of a row's weight
_LEAST_CURVATURE = 1e-6  # of a row that is still in sight, in the same units
LOST_CURVATURE = 1e-18  # of rows whose probabilities are within rounding error of 0 or 1, in the same units
SAME_LOSS = 1e-11  # a relative rise that is rounding error
_SUSPECTS = 8  # coefficients
_LONGEST_STEP = 64  # in Newton steps
_MOST_DRIFTS = {False: 18, True: 80}  # by `Settings.exact`
_MOST_LEAPS = 6  # of the first drifts, at which rows may be sent out of sight. Each leap forms the curvature again
MOST_STEPS = 300  # of an exact search. A separated row moves by about 1 a step, and must lose all its curvature
_WIDEST_RANGE = 1e100  # of a column. Beyond it, the squares of its ordinary values underflow once it is scaled


class Drift(NamedTuple):
    """What to do about a step that moves some rows far and gains nothing."""

    is_separation: bool = False
    beyond: Point | None = None  # where those rows have no curvature left, if that is no worse
    longest: float = 1.0  # or else, how many Newton steps to try at once


class Separation(NamedTuple):
    signs: np.ndarray  # for each parameter: 1 or -1 if it runs to infinity, or else 0
    direction: np.ndarray  # the part of theta that would grow for ever


def is_complete(problem: Problem, point: Point) -> bool:
    """Whether the coefficients already put every row on its own side."""
    if point.value >= math.log(2) * problem.mean_weight:
        return False  # one row on the wrong side would cost this much
    if point.value <= _NO_LOSS * problem.mean_weight:
        return True  # a penalty or bound so weak that the objective all but vanishes is as good as none
    if not problem.may_separate:
        return False
    moves = problem.rows.moves(point.theta, np.where(problem.penalty.resists(point.theta), 0, point.theta))
    return moves.harmful <= _HARMLESS * moves.largest and moves.largest > _LEAST_MOVE


def examine_drift(
    problem: Problem, point: Point, step: np.ndarray, curvature: Curvature, progress: Progress, exact: bool
) -> Drift:
    """An `exact` search only lengthens its steps, since it must find every separated row before it ends."""
    if not exact:
        direction, moves = _main_part(problem, point, step, curvature.means.mean(axis=1))
        is_free = not (problem.penalty.resists(direction) & (direction != 0)).any()
        if is_free and moves.harmful == 0 < moves.largest:
            return Drift(is_separation=True)
        is_early = progress.n_drifts <= _MOST_LEAPS
        if is_early and moves.harmful < _NEARLY_HARMLESS * moves.largest:
            beyond = problem.evaluate(problem.penalty.clip(point.theta + direction * (_OUT_OF_SIGHT / moves.largest)))
            if beyond.value <= point.value * (1 + SAME_LOSS):
                return Drift(beyond=beyond)
    # A Newton step gains only a factor of e on such rows. Go as far as moves no other row by more than a half.
    moves = problem.rows.moves(point.theta, step)
    if not problem.penalty.smooth or moves.harmful > _MINOR_HARM * moves.largest:
        return Drift()
    return Drift(longest=min(0.5 / max(moves.harmful, 1e-300), _LONGEST_STEP))


def _main_part(problem: Problem, point: Point, step: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, Moves]:
    """A step without its specks, which only polish the other estimates, and what that does to the rows.

    If a flag separates, the rows that still have curvature share one value of it, and must not move at all. The
    columns' `means`, weighted by curvature, show which value that is.
    """
    family = problem.family
    lowest, highest = problem.rows.ranges
    can_centre = problem.can_centre[:, None]
    values = np.array([lowest, highest, np.clip(0, lowest, highest)])
    usual = np.choose(np.abs(values - means).argmin(axis=0), values)[:, None] * can_centre
    direction = step.copy()
    coef, intercepts = family.split(direction)
    effects = np.abs(coef) * np.maximum(highest[:, None] - usual, usual - lowest[:, None])
    at_usual = intercepts + family.intercept_sign * (coef * usual).sum(axis=0)
    least = _SPECK * max(effects.max(initial=0), np.abs(at_usual).max())
    is_kept = effects > least
    intercepts += family.intercept_sign * (coef * np.where(is_kept, usual, means[:, None] * can_centre)).sum(axis=0)
    intercepts *= np.abs(intercepts) > least
    coef *= is_kept
    intercepts -= family.intercept_sign * (coef * usual).sum(axis=0)
    moves = problem.rows.moves(point.theta, direction)
    rounding = 4 * np.finfo(np.float64).eps * np.abs(coef * usual).sum()  # of terms that cancel in the usual rows
    return direction, Moves(moves.largest, moves.harmful if moves.harmful > rounding else 0.0)


def is_endless(settings: Settings, progress: Progress) -> bool:
    return progress.n_drifts > _MOST_DRIFTS[settings.exact]


def status_without_end(problem: Problem, settings: Settings, progress: Progress) -> Status:
    """For a search that no step helps, or whose rows drift on and on."""
    if progress.n_drifts and problem.may_separate and not settings.exact:
        return Status.SEPARATED
    # At rounding error an extreme row magnifies noise into a move.
    return Status.CONVERGED if progress.at_rounding else Status.STALLED


def has_separating_column(problem: Problem, point: Point) -> bool:
    """Whether one of the coefficients with the largest effects helps some rows as it grows, and harms none."""
    lowest, highest = problem.rows.ranges
    free = np.where(problem.penalty.resists(point.theta), 0, point.theta)
    effects = np.abs(problem.family.split(free)[0] * (highest - lowest)[:, None]).ravel()
    for place in np.argsort(-effects)[:_SUSPECTS]:
        direction = np.zeros(problem.size)
        direction[place] = np.sign(free[place])
        harm, benefit = (problem.rows.moves(point.theta, sign * direction).harmful for sign in (1, -1))
        if harm == 0 < benefit:
            return True
    return False


def final_status(problem: Problem, point: Point, curvature: Curvature, progress: Progress) -> Status:
    """For a point that meets the stopping rule. That says nothing of the directions that have no curvature."""
    _check_range(problem, curvature)
    if problem.may_separate:
        flat = curvature.flat_direction()
        if _moves_rows(problem, point, flat) if flat is not None else _has_lost_rows(problem, point, curvature):
            return Status.SEPARATED
    return Status.STALLED if _is_lost_to_rounding(problem, curvature, progress) else Status.CONVERGED


def _moves_rows(problem: Problem, point: Point, direction: np.ndarray, least: float = DEFAULT_TOL) -> bool:
    direction = np.where(problem.penalty.resists(direction), 0, direction)
    return bool(direction.any()) and any(
        problem.rows.moves(point.theta, sign * direction).harmful > least for sign in (1, -1)
    )


def _has_lost_rows(problem: Problem, point: Point, curvature: Curvature) -> bool:
    """Without a matrix: what took rows out of sight is the part of theta that H sends to zero, theta - H^+ H theta."""
    is_free = ~problem.penalty.resists(point.theta)
    theta = point.theta * is_free
    if not _moves_rows(problem, point, theta, least=problem.family.saturation):
        return False

    def product(whitened: np.ndarray) -> np.ndarray:
        return curvature.whiten(is_free * problem.hessp(point.theta, is_free * curvature.unwhiten(whitened)))

    target = curvature.whiten(is_free * problem.hessp(point.theta, theta))
    flat = theta - is_free * curvature.unwhiten(conjugate.solve(product, target, math.sqrt(NO_CURVATURE))[0])
    # A row that the direction moves by m adds its curvature times m * m. So any that moves further than this has none.
    least = math.sqrt(abs(flat @ problem.hessp(point.theta, flat)) / (_LEAST_CURVATURE * problem.mean_weight))
    return _moves_rows(problem, point, flat, max(least, 1.0))


def _check_range(problem: Problem, curvature: Curvature) -> None:
    """Beside a huge value, the squares of a column's ordinary ones vanish, and its coefficient cannot move."""
    if curvature.stretch.all():
        return
    lowest, highest = problem.rows.ranges
    is_lost = (problem.family.split(curvature.stretch)[0] == 0).any(axis=1) & (highest - lowest > _WIDEST_RANGE)
    if problem.held is None and is_lost.any():
        column = int(is_lost.argmax())
        raise ValueError(
            f"Input X contains a value too large beside the others in column {problem.rows.name_of(column)!r}, which "
            f"runs from {lowest[column]:g} to {highest[column]:g}. Drop those rows, or fill them in."
        )


def _is_lost_to_rounding(problem: Problem, curvature: Curvature, progress: Progress) -> bool:
    """Whether columns pass for copies of each other only because of rounding.

    They do beside rows of huge values that hold each other in place, and so never drift. Without an intercept nothing
    is centred, so they also do if they are far from zero.
    """
    rows = problem.rows
    if not curvature.is_singular:
        return False
    may_be_hidden = not progress.n_drifts and not rows.is_sharded and rows.is_dense.all()
    if may_be_hidden and np.count_nonzero(rows.importance > 0.1 / NO_CURVATURE) > 1:
        return True
    if problem.fit_intercept:
        return False
    lowest, highest = problem.rows.ranges
    return bool(((lowest < highest) & (highest - lowest < DEFAULT_TOL * np.abs(highest))).any())


def limit(problem: Problem, theta: np.ndarray, flat: np.ndarray, design: Information) -> Separation:
    """Which parameters have no finite estimate, given the `flat` directions far along a separating one.

    What remains there is the limiting model, and a parameter is finite exactly if no flat direction changes it (Geyer,
    "Likelihood inference in exponential families and directions of recession", 2009). Lengths and angles are those of
    the directions' effects on the rows, which `design` measures, so the columns' units do not matter.
    """
    axes = _whitened_axes(problem, flat, design)
    along = _whitened(problem, theta[:, None], design)[:, 0] @ axes
    flat = design.root @ axes
    is_infinite = np.linalg.norm(flat, axis=1) > math.sqrt(NO_CURVATURE) * np.linalg.norm(design.root, axis=1)
    direction = np.where(is_infinite, flat @ along, 0.0)
    return Separation(np.where(direction < 0, -1, 1) * is_infinite, direction)


def harmless_limit(problem: Problem, theta: np.ndarray, flat: np.ndarray, design: Information) -> Separation:
    """The flat part of theta can point a row the wrong way, if the finite part is what holds it on its own side.

    Then fit the flat directions by themselves. They separate every row that they move, so that fit harms none.
    """
    found = limit(problem, theta, flat, design)
    neutral = problem.family.neutral_theta(problem.size)
    moves = problem.rows.moves(neutral, found.direction)
    if moves.harmful <= _SLIGHT_HARM * moves.largest:
        return found
    along_flat = design._replace(root=design.root @ _whitened_axes(problem, flat, design))
    point = problem.evaluate(neutral)
    n_steps = 0

    def goes_on(move: methods.Move) -> bool:
        nonlocal point, n_steps
        point = move.point
        n_steps += 1
        moves = problem.rows.moves(neutral, point.theta - neutral)
        return moves.harmful > _SLIGHT_HARM and moves.largest < _FURTHEST_MOVE and n_steps < MOST_STEPS

    methods.lbfgs(problem, point, InformationCurvature(problem, point, along_flat), goes_on)
    return limit(problem, point.theta - neutral, flat, design) if n_steps else found


def _whitened_axes(problem: Problem, directions: np.ndarray, design: Information) -> np.ndarray:
    """Orthonormal columns, which `design.root` turns into raw directions with the same span as the given ones."""
    return np.linalg.qr(_whitened(problem, directions, design))[0]


def _whitened(problem: Problem, directions: np.ndarray, design: Information) -> np.ndarray:
    return design.scaled_root.T @ (design.matrix @ problem.family.to_basis(design.basis, directions))
