"""Where a search starts, and the sample of rows that helps it."""

import math

import numpy as np

from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Rows
from fastlogit.optimize.ladder import Ladder, is_tiny, matrix_cost
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.records import Settings

_LEAST_GROWTH = 12  # keeps a sample small beside the data
_PASSES_OVER_A_SAMPLE = 14  # with the cost of copying it
_ROWS_PER_PARAMETER = 16
_QUICK_MATRIX = 3e7  # nanoseconds
_LEAST_ROWS = 4000


def one_step(sample: Problem, ladder: Ladder) -> tuple[np.ndarray, MatrixCurvature]:
    """One Newton step on the sample. With few rows a parameter, further ones would mostly fit its noise."""
    null = first_point(sample, None)
    curvature = MatrixCurvature(sample, sample, null, ladder.precise)
    ladder.precise, step = curvature.precise, curvature.step(null)
    # Curvature falls as rows leave the boundary, so the step is short. Stretch it to where the slope would vanish.
    slope = float(sample.evaluate(step.target).gradient @ step.direction)
    stretch = step.decrement / (step.decrement + slope) if slope > -0.5 * step.decrement else 2.0
    return null.theta + stretch * step.direction, curvature


def _sample_size(problem: Problem, tol: float) -> int | None:
    """The size that makes the fit cheapest, or None if no sample is worth its cost.

    With r = sqrt(parameters / sample size), the sample's optimum has a relative decrement near 1.5 r, and each
    full pass that uses its curvature shrinks that by about 1.2 r.
    """
    rows = problem.rows
    least = max(_ROWS_PER_PARAMETER * problem.size, _LEAST_ROWS)
    if least > rows.n_rows // 2 or is_tiny(problem):
        return None
    if not rows.is_dense.all() and matrix_cost(problem) < _QUICK_MATRIX:
        return None  # a sample misses rare levels, so the exact matrix would be needed as well
    most = max(least, rows.n_rows // _LEAST_GROWTH)
    cost_of_all = _PASSES_OVER_A_SAMPLE + rows.hessian_cost / rows.pass_cost
    options = []
    for n_passes in range(2, 12):
        ratio = (0.3 * max(tol, 1e-13)) ** (1 / n_passes) / 1.2
        size = max(least, int(problem.size / ratio**2))  # with a margin, so a little less may do
        # The stopping rule is stricter on a sample that is a tiny share of the rows.
        size = max(size, int((400 * rows.n_rows * (1.44 * problem.size) ** (n_passes / 2)) ** (2 / (n_passes + 2))))
        if size <= 1.5 * most:
            options.append((n_passes + cost_of_all * size / rows.n_rows, min(size, most)))
    return min(options, default=(0, most))[1]


def needs_many_passes(problem: Problem, settings: Settings) -> bool:
    """Whether there are so few rows to a column that no sample can stand in for them, and too many to stay in cache."""
    rows = problem.rows
    simple = problem.family.k == 1 and problem.penalty.smooth and not settings.rough
    return simple and rows.pass_cost > 4e6 and rows.n_rows < 600 * problem.size


def draw_sample(problem: Problem, tol: float) -> Rows | None:
    if problem.rows.is_sharded:
        return None if problem.rows.hessian_is_free else kept_sample(problem)
    size = _sample_size(problem, tol)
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
