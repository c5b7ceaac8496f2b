"""Where a search starts, and the sample of rows that helps it."""

import math

import numpy as np

from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Rows
from fastlogit.optimize.curvature import Curvature
from fastlogit.optimize.ladder import Ladder, is_tiny, matrix_cost
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.records import Settings

_LEAST_GROWTH = 12  # keeps a sample small beside the data
_PASSES_OVER_A_SAMPLE = 14  # with the cost of copying it
_ROWS_PER_PARAMETER = 16
_QUICK_MATRIX = 3e7  # nanoseconds
_LEAST_ROWS = 4000
_STEPS = np.linspace(0, 1, 48)
_SHARES = np.array([0, 1 / 16, 1 / 8, 3 / 16, 1 / 4, 1 / 3, 1 / 2])
_LONG_PASS = 8e6  # nanoseconds
_LEFT_BY_A_SKIM = 0.15  # of the sample's error, since the step's curvature is rough


def one_step(sample: Problem, ladder: Ladder) -> tuple[np.ndarray, MatrixCurvature]:
    """One Newton step on the sample. With few rows a parameter, further ones would mostly fit its noise."""
    null = first_point(sample, None)
    curvature = MatrixCurvature(sample, sample, null, ladder.precise)
    ladder.precise, step = curvature.precise, curvature.step(null)
    # Curvature falls as rows leave the boundary, so the step is short. Stretch it to where the slope would vanish.
    slope = float(sample.evaluate(step.target).gradient @ step.direction)
    stretch = step.decrement / (step.decrement + slope) if slope > -0.5 * step.decrement else 2.0
    return null.theta + stretch * step.direction, curvature


def _costs(problem: Problem, tol: float, sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The passes over all the rows that a fit should take, for each size of sample and each share that is skimmed.

    With r = sqrt(parameters / sample size), the sample's optimum has a relative decrement near 1.5 r, and each
    full pass that uses its curvature shrinks that by about 1.2 r. Skimming makes the start that of a larger sample.
    """
    n_rows, sizes = problem.rows.n_rows, sizes[:, None]
    gain = np.sqrt(np.minimum(sizes / n_rows * (1 / np.maximum(shares, 1e-9) - 1) + _LEFT_BY_A_SKIM**2, 1))
    margin = 0.45 if problem.family.k == 1 else 0.3  # with several classes the rate is less sure
    # The stopping rule is stricter on a sample that is a tiny share of the rows.
    target = np.minimum(margin * max(tol, 1e-13), sizes / (400 * n_rows))
    rate = 1.2 * np.sqrt(problem.size / sizes)
    return np.maximum(np.ceil(np.log(target / gain) / np.log(rate)), 2) + 1.2 * shares


def _shares_to_skim(problem: Problem) -> np.ndarray:
    """Stripes are a poor sample where a class is rare or the weights are uneven. Multinomial fits gain nothing."""
    rows, totals = problem.rows, problem.rows.weights.class_totals
    even = (
        problem.family.k == 1 and totals.min() > 0.1 * totals.max() and rows.weights.largest < 4 * problem.mean_weight
    )
    return _SHARES if even and isinstance(rows, MemoryRows) and rows.pass_cost > _LONG_PASS else _SHARES[:1]


def _sample_size(problem: Problem, tol: float, is_cold: bool) -> int | None:
    """The size that makes the fit cheapest, or None if no sample is worth its cost."""
    rows = problem.rows
    least = max(_ROWS_PER_PARAMETER * problem.size, _LEAST_ROWS)
    if least > rows.n_rows // 2 or is_tiny(problem):
        return None
    if not rows.is_dense.all() and matrix_cost(problem) < _QUICK_MATRIX:
        return None  # a sample misses rare levels, so the exact matrix would be needed as well
    most = max(least, rows.n_rows // _LEAST_GROWTH)
    sizes = least * (1.5 * most / least) ** _STEPS  # the model has a margin, so a little less may do
    costs = _costs(problem, tol, sizes, _shares_to_skim(problem) if is_cold else _SHARES[:1]).min(axis=1)
    costs += (_PASSES_OVER_A_SAMPLE + rows.hessian_cost / rows.pass_cost) * sizes / rows.n_rows
    return min(int(sizes[costs.argmin()]), most)


def skimmed_start(problem: Problem, tol: float, theta: np.ndarray, curvature: Curvature) -> np.ndarray:
    """Improve on a sample's optimum by one step, with a gradient from stripes of the rows, if that saves a pass."""
    rows, sample, shares = problem.rows, curvature.problem, _shares_to_skim(problem)
    if not (shares.any() and isinstance(rows, MemoryRows) and isinstance(curvature, MatrixCurvature)):
        return theta
    if not (share := shares[_costs(problem, tol, np.array([sample.rows.n_rows]), shares).argmin()]):
        return theta
    loss, gradient = rows.skim(theta, share)
    point = Point(theta, loss + problem.penalty.value(theta), gradient + problem.penalty.l2 * theta)
    if not np.isfinite(point.value + gradient.sum()):
        return theta
    step = curvature.step(point)
    # A step much longer than the sample's noise shows that the rows lie in some pattern.
    return step.target if step.decrement < 10 * point.value * problem.size / sample.rows.n_rows else theta


def needs_many_passes(problem: Problem, settings: Settings) -> bool:
    """Whether there are so few rows to a column that no sample can stand in for them, and too many to stay in cache."""
    rows = problem.rows
    simple = problem.family.k == 1 and problem.penalty.smooth and not settings.rough
    return simple and rows.pass_cost > 4e6 and rows.n_rows < 600 * problem.size


def draw_sample(problem: Problem, tol: float, is_cold: bool) -> Rows | None:
    if problem.rows.is_sharded:
        return None if problem.rows.hessian_is_free else kept_sample(problem)
    size = _sample_size(problem, tol, is_cold)
    return None if size is None else _sample_of_every_class(problem.rows, size)


def kept_sample(problem: Problem) -> Rows | None:
    """The sample that sharded rows have at hand, unless it is too small to be of use."""
    least = _ROWS_PER_PARAMETER // 4 * problem.size
    sample = _sample_of_every_class(problem.rows, least)
    return sample if sample is not None and sample.n_rows >= least else None


def _sample_of_every_class(rows: Rows, size: int) -> Rows | None:
    sample = rows.sample(size)
    if np.count_nonzero(sample.weights.class_totals) < np.count_nonzero(rows.weights.class_totals):
        return None
    return sample


def first_point(problem: Problem, start: np.ndarray | None) -> Point:
    """The given start, unless it is worse than ignoring X."""
    given = None
    if start is not None:
        given = problem.with_idle_at_rest(problem.evaluate(problem.penalty.clip(problem.project(start))))
        if given.value <= 1.1 * problem.null_value():
            return given
    point = problem.evaluate(problem.null_theta())
    if given is not None and given.value < point.value:
        return given
    if point.value == math.inf:
        raise ValueError("The objective overflows at the start: X, the weights, the offset or a bound is too large.")
    return point
