"""A maximum-likelihood fit to rounding error, with its information, aliased parameters and infinite ones."""

import itertools
import math
from typing import NamedTuple, cast

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.derivatives import design_hessian
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize import separation, small
from fastlogit.optimize.costs import Kind, Shape
from fastlogit.optimize.curvature.information import Information, InformationCurvature
from fastlogit.optimize.minimize import Trail, minimize
from fastlogit.optimize.plan import Plan, Renewal, Start, make_plan
from fastlogit.optimize.records import History, Settings, Status
from fastlogit.optimize.search import Search
from fastlogit.optimize.separation import Separation

_APPROACH_TOL = 3e-8  # so close that one exact Hessian, which costs several passes, is usually the only one
ALIASING_MARGIN = 10  # so that a column near the limit is called aliased, and never separated
_FAINT = 1e-11  # curvature that may be on its way to none, in units of a row's weight
_MOST_PUSHES = 6  # each doubles the distance along the separating directions
_LEAST_CHI_SQUARED = 0.01  # of an estimate that is measurably not zero: a tenth of its standard error
EXACT = Settings(max_iter=separation.MOST_STEPS, exact=True)


class ExactFit(NamedTuple):
    """Arrays have a row for each parameter. `theta` is finite even under separation."""

    theta: np.ndarray
    loss: float
    information: Information
    free: np.ndarray  # the parameters that were estimated
    converged: bool
    aliased: np.ndarray  # those that could not be
    blind: np.ndarray  # for each of those, a direction that changes no row
    separation: Separation | None = None

    @property
    def signs(self) -> np.ndarray:
        """1 or -1 for a parameter that is infinite, or else 0."""
        return np.zeros(len(self.theta), int) if self.separation is None else self.separation.signs


def minimize_exactly(problem: Problem, follows_separation: bool = True) -> ExactFit:
    """`problem` has no penalty. Unless it `follows_separation`, only `information.lost` shows that there is some."""
    start = problem.rows.own_start(problem.free)
    if start is None and (easy := _by_compiled_loop(problem)) is not None:
        return easy
    theta, basis = _approach(problem) if start is None else (start, problem.first_basis)
    fit = _polish(problem, theta, basis)
    if not len(fit.information.lost):
        return fit
    design = design_information(problem, fit.information.basis)  # only this can tell aliasing from separation
    problem, fit = _without_lost(problem, fit, design)
    if len(fit.information.lost) and _is_only_blurred(problem, fit, design):
        problem, fit = _without_lost(problem, fit, fit.information)
    if follows_separation and len(fit.information.lost):
        return _at_limit(problem, fit, design)._replace(aliased=fit.aliased, blind=fit.blind)
    return fit


def descend(problem: Problem, theta: np.ndarray, information: Information, tol: float) -> tuple[Point, bool]:
    """The minimum along the directions that `information.root` spans, and whether the search converged.

    Secants update that curvature and it is never formed again, so `problem` needs no Hessian. `tol` is in standard
    errors.
    """
    point = problem.evaluate(theta)
    if point.value == math.inf:
        return point, False
    settings = Settings(tol=tol / math.sqrt(problem.magnitude(point)), max_iter=separation.MOST_STEPS, rough=True)
    plan = Plan(Shape.of(problem), settings, Start.NULL_MODEL, Kind.INFORMATION, renewal=Renewal.NEVER)
    state = Search(problem, plan, History(problem.rows)).run(point, InformationCurvature(problem, point, information))
    return state.result, state.status is Status.CONVERGED


def design_information(problem: Problem, basis: Basis) -> Information:
    """The curvature where every class is equally likely in every row, which only aliasing can take away."""
    matrix = design_hessian(problem.rows, problem.family.neutral_theta(problem.size), basis)
    return Information.of(problem, basis, matrix, ALIASING_MARGIN)


def _by_compiled_loop(problem: Problem) -> ExactFit | None:
    """None unless the problem is small and easy. Its information is the expected one, which is the logit's Hessian."""
    found = small.attempt(problem, EXACT)
    if found is None or not found.results.is_done:
        return None
    own = slice(0 if problem.fit_intercept else 1, None)  # the loop keeps a first place for the intercept
    free = problem.free
    if np.count_nonzero(found.reach) < len(free):  # a constant column, which is aliased
        return None
    theta = np.zeros(problem.size)
    theta[free] = found.results.theta[own]
    information = _information_from(found, problem, own)
    return ExactFit(theta, float(found.results.objective), information, free, True, information.lost, information.flat)


def _information_from(found: small.Workspace, problem: Problem, own: slice) -> Information:
    """The loop's matrices, in the problem's order."""
    size = problem.size
    free = problem.free
    centre = np.zeros(size)
    centre[free] = found.centre[own]
    matrix = np.zeros((size, size))
    matrix[free[:, None], free] = found.hessian[own, own]
    roots = found.root[:, own]
    centred_root = np.zeros((size, len(free)))
    centred_root[free] = roots[:-1][own]
    root = centred_root.copy()
    if problem.fit_intercept:
        root[-1] = roots[-1]
    if np.count_nonzero(problem.rows.is_dense) < size - 1:  # a basis cannot centre sparse columns, so they are put back
        shift = np.append(centre[:-1] * ~problem.rows.is_dense, 0)
        centre -= shift
        matrix += np.outer(shift, matrix[-1])
        matrix += np.outer(matrix[:, -1], shift)
        centred_root[-1] -= shift @ centred_root
    scale = np.ones(size)
    scale[free] = np.ldexp(1.0, -np.frexp(found.reach[own])[1])
    scale[-1] = 1
    matrix *= scale
    matrix *= scale[:, None]
    basis = Basis(centre[:-1], scale[:-1])
    return Information(basis, matrix, centred_root / scale[:, None], root, np.empty((size, 0)), free[:0], free)


def _approach(problem: Problem) -> tuple[np.ndarray, Basis]:
    """Get close by the cheapest way. The basis is about the centres that were found on the way."""
    if not len(problem.free):
        return problem.null_theta(), problem.first_basis
    trail = Trail()
    # Where the steps are exact already, the last one squares the tolerance.
    settings = Settings() if problem.rows.hessian_is_free else Settings(tol=_APPROACH_TOL)
    theta = minimize(problem, settings, trail=trail).theta
    if trail.state is None or trail.problem is not problem:  # it was reduced
        return theta, problem.first_basis
    return theta, problem.basis_like(trail.state.curvature.basis)


def _polish(problem: Problem, theta: np.ndarray, basis: Basis) -> ExactFit:
    """Newton's method with the information at every step."""
    plan = make_plan(Shape.of(problem), EXACT)
    problem.rows.expect_hessians(basis)
    point = problem.evaluate(theta)
    curvature = InformationCurvature(problem, point, Information.at(problem, theta, basis))
    state = Search(problem, plan, History(problem.rows)).run(point, curvature)
    problem.rows.expect_hessians(None)
    information = cast(InformationCurvature, state.curvature).information
    if separation.is_endless(EXACT, state.progress):  # rounding stopped it before separated rows lost all curvature
        information = Information.of(problem, information.basis, information.matrix, floor=separation.LOST_CURVATURE)
    theta, loss, _ = state.result
    converged = state.status is Status.CONVERGED
    return ExactFit(theta, loss, information, problem.free, converged, np.empty(0, int), np.empty((problem.size, 0)))


def _without_lost(problem: Problem, fit: ExactFit, information: Information) -> tuple[Problem, ExactFit]:
    """Fit again from the same predictions, with the parameters that `information` has lost taken as aliased."""
    lost = information.lost
    flat = information.flat
    if not len(lost):
        return problem, fit
    theta = fit.theta - flat @ (fit.theta[lost] / flat[lost].diagonal())
    theta[lost] = 0
    problem = problem.holding(lost)
    refit = _polish(problem, theta, fit.information.basis)
    return problem, refit._replace(aliased=np.append(fit.aliased, lost), blind=np.hstack([fit.blind, flat]))


def _is_only_blurred(problem: Problem, fit: ExactFit, design: Information) -> bool:
    """Whether the lost part of theta is measurably not zero. Under separation its standard error would dwarf it."""
    information = fit.information
    direction = separation.limit(problem, fit.theta, information.flat, design).direction
    scaled = problem.family.to_basis(information.basis, direction[:, None])
    return (scaled.T @ information.matrix @ scaled).item() > _LEAST_CHI_SQUARED * problem.mean_weight


def _at_limit(problem: Problem, fit: ExactFit, design: Information) -> ExactFit:
    """A direction that went flat early can hold others back. So go twice as far out, until no more appear."""
    for _ in range(_MOST_PUSHES):
        n_lost = len(fit.information.lost)
        if not fit.information.root.size or (further := _pushed(problem, fit, design)) is None:
            break
        fit = _polish(problem, further, fit.information.basis)
        if _nearly_flat(problem, fit.information).shape[1] == n_lost:
            break
    return fit._replace(separation=separation.harmless_limit(problem, fit.theta, fit.information.flat, design))


def _pushed(problem: Problem, fit: ExactFit, design: Information) -> np.ndarray | None:
    """Twice as far along the flat directions, and along the faint ones too if that costs nothing."""
    flats = _nearly_flat(problem, fit.information), fit.information.flat
    for limit, flat in itertools.product((separation.limit, separation.harmless_limit), flats):
        further = fit.theta + limit(problem, fit.theta, flat, design).direction
        allowance = max(separation.SAME_LOSS, problem.rounding_level(further) ** 2)
        if problem.evaluate(further).value <= fit.loss * (1 + allowance):
            return further
    return None


def _nearly_flat(problem: Problem, information: Information) -> np.ndarray:
    return Information.of(problem, information.basis, information.matrix, ALIASING_MARGIN, _FAINT).flat
