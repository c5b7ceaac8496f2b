"""What `regress` asks of the optimizer: an exact fit of some columns, with the reference class held at zero."""

from contextlib import AbstractContextManager

import numpy as np

from fastlogit.objective.derivatives import expected_information
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.rows import Rows
from fastlogit.optimize.curvature.information import Information
from fastlogit.optimize.exact import ExactFit, minimize_exactly
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.fitting.firth import firth_fit

_LONGEST_SERIAL_VECTOR = 10_000  # OpenBLAS shares a longer dot product among its threads
_MOST_SERIAL_HESSIAN_COST = 1e6  # with more, the matrices may be large enough for it to share too


def fitting_context(rows: Rows) -> AbstractContextManager[None]:
    """No NumPy warnings, and BLAS at one thread unless holding it would cost more than the work."""
    is_small = not rows.is_sharded and rows.hessian_cost < _MOST_SERIAL_HESSIAN_COST
    may_start_threads = not is_small or rows.n_rows > _LONGEST_SERIAL_VECTOR
    return engine_context((rows.n_columns + 1) * rows.family.n_classes, needs_scipy=may_start_threads)


def unpenalised(rows: Rows, intercept: bool, held: np.ndarray | None = None) -> Problem:
    size = rows.n_columns * rows.family.k + rows.family.n_intercepts
    return Problem(rows, Penalty(np.zeros(size)), intercept, held)


def problem_of(rows: Rows, fit: ExactFit) -> Problem:
    """The problem that `fit` solved, with its aliased parameters held."""
    held = np.ones(len(fit.theta), bool)
    held[fit.free] = False
    return unpenalised(rows, not rows.family.split(held)[1].all(), held)


def problem_with(rows: Rows, columns: np.ndarray, intercept: bool) -> Problem:
    """For the given columns, with the others' coefficients at zero."""
    family = rows.family
    held = np.ones(rows.n_columns * family.k + family.n_intercepts, bool)
    coef, intercepts = family.split(held)
    coef[columns, family.free_classes] = False
    intercepts[family.free_classes] = False
    return unpenalised(rows, intercept, held)


def estimate(rows: Rows, columns: np.ndarray, intercept: bool, firth: bool = False) -> ExactFit:
    """Fit the given columns, with the others' coefficients at zero. Its information is that for standard errors."""
    family = rows.family
    problem = problem_with(rows, columns, intercept)
    fit = minimize_exactly(problem, follows_separation=not firth)
    if firth:
        return firth_fit(problem.holding(fit.aliased), fit)
    if family.link == "logit" or family.has_thresholds:
        return fit
    problem = problem.holding(fit.aliased)
    return with_expected(problem, fit, expected_information(rows, fit.theta, fit.information.basis))


def with_expected(problem: Problem, fit: ExactFit, matrix: np.ndarray) -> ExactFit:
    """As in R, a binomial model's errors rest on the expected information, which is the Hessian only for the logit.

    At the edge of separation it may lose a direction that the Hessian keeps, whose error would then be zero.
    """
    expected = Information.of(problem, fit.information.basis, matrix)
    return fit if len(expected.lost) > len(fit.information.lost) else fit._replace(information=expected)
