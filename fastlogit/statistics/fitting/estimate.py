"""The optimum: the engine gets close cheaply, and the Hessian that standard errors need anyway does the rest."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.restricted import Restricted
from fastlogit.objective.rows import Rows
from fastlogit.optimize.minimize import minimize
from fastlogit.optimize.records import Iteration, Settings, Status
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.fitting.firth import climb_penalised
from fastlogit.statistics.fitting.likelihood import (
    Curvature,
    Likelihood,
    against_reference,
    has_two_informations,
    is_small,
    parameters_of,
)
from fastlogit.statistics.fitting.newton import climb, climb_if_easy
from fastlogit.statistics.fitting.separation import Separation, find_limit, hurry_if_complete

# Close enough that one exact Hessian is usually the only one. It costs several passes.
_ENGINE_TOL = 3e-8
_ENGINE_TOL_WITH_HESSIANS = 1e-4  # where its steps are exact, the last one squares this
_NEAR = 1e-4  # a decrement
_DEAR_STEP, _DEAREST_HESSIAN = 4.5, 10  # in passes
_LONGEST_SERIAL_VECTOR = 10_000  # OpenBLAS shares a longer dot product among its threads


class Estimate(NamedTuple):
    """Arrays have a row for each of the engine's parameters. `theta` is finite even under separation."""

    theta: np.ndarray
    curvature: Curvature  # of the information on which standard errors rest
    free: np.ndarray  # the parameters that were estimated
    aliased: np.ndarray  # those that were not
    blind: np.ndarray  # for each of those, a direction that changes no training row
    separation: Separation | None
    converged: bool

    def likelihood(self, rows: Rows) -> Likelihood:
        return Likelihood(rows, self.free, self.curvature.basis.centre)

    @property
    def signs(self) -> np.ndarray:
        """1 or -1 for a parameter that is infinite, or else 0."""
        return np.zeros(len(self.theta), int) if self.separation is None else self.separation.signs


def fitting_context(rows: Rows) -> AbstractContextManager[None]:
    """No NumPy warnings, and BLAS at one thread unless holding it would cost more than the work."""
    may_start_threads = not is_small(rows) or rows.n_rows > _LONGEST_SERIAL_VECTOR
    return engine_context((rows.n_columns + 1) * rows.family.n_classes, needs_scipy=may_start_threads)


def estimate(rows: Rows, columns: np.ndarray, intercept: bool, firth: bool = False) -> Estimate:
    """Fit the given columns, with the others' coefficients at zero."""
    free = parameters_of(rows.family, rows.n_columns, columns, intercept)
    if is_small(rows) and len(free) and (easy := climb_if_easy(likelihood := Likelihood(rows, free))):
        theta, curvature, converged = climb_penalised(likelihood, easy.theta) if firth else easy
        return Estimate(theta, curvature, free, np.empty(0, int), np.empty((len(theta), 0)), None, converged)
    theta, centre, status = _approach(rows, columns, intercept)
    return _finish(Likelihood(rows, free, centre), theta, status, firth)


def _finish(likelihood: Likelihood, theta: np.ndarray, status: Status, firth: bool) -> Estimate:
    """From where the engine stopped."""
    if status is Status.SEPARATED:
        theta = hurry_if_complete(likelihood, theta)
    here = likelihood.measure(theta) if status is Status.CONVERGED else None
    design, aliased, blind = None, np.empty(0, int), np.empty((len(theta), 0))
    if here is None or len(here.lost):  # only the design can tell aliasing from separation
        design = likelihood.measure_design()
        aliased, blind = design.lost, design.flat
        theta = theta - blind @ (theta[aliased] / blind[aliased].diagonal())  # the same fit, without those columns
        theta[aliased] = 0
        likelihood, here = likelihood.without(aliased), None
    separation = None
    if firth:
        summit = climb_penalised(likelihood, theta if status is Status.CONVERGED else likelihood.null_theta())
    else:
        summit = climb(likelihood, theta, here)
        if len(summit.curvature.lost):
            summit, separation = find_limit(likelihood, summit, design or likelihood.measure_design())
    theta, curvature, converged = summit
    if has_two_informations(likelihood.family):
        curvature = likelihood.measure(theta, expected=True)
    return Estimate(theta, curvature, likelihood.free, aliased, blind, separation, converged)


class _DriftWatch:
    """Stops the engine when its last steps turn dear, as along a separating direction. `climb` leaps there."""

    def __init__(self, rows: Rows) -> None:
        self.n_passes, self.can_leap = np.inf, rows.hessian_cost < _DEAREST_HESSIAN * rows.pass_cost

    def __call__(self, step: Iteration) -> None:
        cost, self.n_passes = step.n_passes - self.n_passes, step.n_passes
        if self.can_leap and step.decrement < _NEAR and cost > _DEAR_STEP:
            raise StopIteration


def _approach(rows: Rows, columns: np.ndarray, intercept: bool) -> tuple[np.ndarray, np.ndarray, Status]:
    """The engine's answer, the centres that it found for the columns, and its status."""
    restricted, centre = Restricted(rows, columns), np.zeros(rows.n_columns)
    problem = Problem(restricted, make_penalty(rows.family, len(columns), 0.0), intercept)
    if not (intercept or len(columns)):
        return restricted.expand(np.zeros(problem.size)), centre, Status.CONVERGED
    tol = _ENGINE_TOL_WITH_HESSIANS if rows.hessian_is_free else _ENGINE_TOL
    outcome = minimize(problem, Settings(tol=tol, callback=_DriftWatch(rows)))
    centre[columns] = problem.basis.centre
    return against_reference(rows.family, restricted.expand(outcome.theta)), centre, outcome.status
