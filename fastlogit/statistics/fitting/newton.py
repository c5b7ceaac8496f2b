"""Newton's method with the exact Hessian, to rounding error. It follows separation out to where curvature ends."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastlogit.objective.rows import Moves
from fastlogit.statistics.fitting.likelihood import LOSS_NOISE, Curvature, Likelihood, has_two_informations, to_raw

_LAST_MOVE = 3e-7  # of any row's predictor. The step after it would be lost in rounding
_SAFE_MOVE = 1e-3
_LONGEST_LEAP = 64
_MOST_STEPS, _MOST_HALVINGS = 300, 40
_MOST_SETBACKS = 80  # rounding error can hide the progress of separated rows for this many steps
_MOST_PLAIN_STEPS = 12
_LEAST_PIVOT = 1e-8  # of a parameter's own curvature


class Summit(NamedTuple):
    theta: np.ndarray
    curvature: Curvature
    converged: bool


def climb_if_easy(likelihood: Likelihood) -> Summit | None:
    """Plain steps from the null model, for a problem so small that care would cost more than the arithmetic.

    None at any sign of aliasing, separation or too long a step. The curvature is that for standard errors.
    """
    free, theta, before = likelihood.free, likelihood.null_theta(), np.inf
    axes, block = to_raw(likelihood.family, likelihood.basis, np.eye(likelihood.size)[:, free]), (free[:, None], free)
    for _ in range(_MOST_PLAIN_STEPS):
        loss, gradient, matrix = here = likelihood.derivatives(theta)
        factor, step, failed = lapack.dposv(matrix[block], gradient @ axes)
        if failed or not loss < before * (1 + LOSS_NOISE):
            return None
        theta, before = theta - axes @ step, loss
        if blas.dasum(step) <= _LAST_MOVE:  # it bounds the move, since every column lies within [-1, 1] in the basis
            break
    else:
        return None
    if (factor.diagonal() ** 2 <= _LEAST_PIVOT * matrix.diagonal()[free]).any():
        return None
    if has_two_informations(likelihood.family):
        curvature = likelihood.measure(theta, expected=True)
    else:
        curvature = likelihood.measure(theta, known=here)
    return None if len(curvature.lost) else Summit(theta, curvature, True)


def climb(likelihood: Likelihood, theta: np.ndarray, here: Curvature | None = None) -> Summit:
    """`here` is the curvature at `theta`, if it is known."""
    here, previous, n_setbacks = here or likelihood.measure(theta), np.inf, 0
    for _ in range(_MOST_STEPS):
        whitened = here.gradient @ here.root
        step, decrement = -here.root @ whitened, float(whitened @ whitened)
        moves, noise = _moves(likelihood, theta, step), likelihood.loss_noise(theta, here.loss)
        setback = previous / 2 <= decrement <= noise
        n_setbacks += setback
        if moves.largest <= _LAST_MOVE or (setback and moves.largest <= _SAFE_MOVE):
            return Summit(theta + step, here._replace(loss=here.loss - decrement / 2), True)
        length = 1.0 if moves.largest <= _SAFE_MOVE else _step_length(likelihood, theta, step, here.loss + noise, moves)
        if not length or n_setbacks > _MOST_SETBACKS:
            return Summit(theta, here, decrement <= noise)
        theta, previous = theta + length * step, decrement
        here = likelihood.measure(theta)
    return Summit(theta, here, False)


def _moves(likelihood: Likelihood, theta: np.ndarray, step: np.ndarray) -> Moves:
    bound = likelihood.problem.move_bound(step)
    return Moves(bound, bound) if bound <= _SAFE_MOVE else likelihood.rows.moves(theta, step)


def _step_length(likelihood: Likelihood, theta: np.ndarray, step: np.ndarray, ceiling: float, moves: Moves) -> float:
    """A step that helps some rows and hardly harms any is stretched: alone, it would gain only a factor of e."""
    length = 1.0
    if moves.harmful < 0.01 * moves.largest:
        length = float(np.clip(0.5 / max(moves.harmful, 1e-300), 1, _LONGEST_LEAP))
    for _ in range(_MOST_HALVINGS):
        if likelihood.evaluate(theta + length * step)[0] <= ceiling:
            return length
        length = max(length / 4, 1) if length > 1 else length / 2
    return 0.0
