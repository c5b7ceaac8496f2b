"""A better start where a few rows hold most of the curvature, and the sample of rows that gave it."""

import math

import numpy as np

from fastlogit.objective import leverage
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.ladder import Ladder
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.records import History, Settings
from fastlogit.optimize.search import Search
from fastlogit.optimize.warm_start import first_point

_LEAST_COLUMNS = 16  # with fewer, a pass costs little more than drawing a sample
_LEAST_PASS_COST = 4e6  # nanoseconds
_ROWS_PER_PARAMETER, _LEAST_GROWTH = 800, 16
_MODEL = Settings(tol=3e-3, max_iter=12, rough=True)


class _Tilted(Problem):
    """A sample's objective plus a linear term, which gives it the value and gradient of all the rows at one point."""

    def __init__(self, sample: Problem, point: Point) -> None:
        super().__init__(sample.rows, sample.penalty, sample.fit_intercept)
        own, self.basis = sample.evaluate(point.theta), sample.basis
        self._tilt = Point(point.theta, point.value - own.value, point.gradient - own.gradient)
        self._floor = 0.5 * point.value

    def evaluate(self, theta: np.ndarray) -> Point:
        own, (origin, lift, slope) = super().evaluate(theta), self._tilt
        value = own.value + lift + float(slope @ (theta - origin))
        # Where the sample lacks an outlier, the linear term falls for ever. So great a fall is not to be believed.
        return Point(theta, value if value > self._floor else math.inf, own.gradient + slope)


def start_by_leverage(problem: Problem, first: Search) -> tuple[Point, Problem] | None:
    """Go on from a search on a plain sample. None if that sample is good enough, or a second would not pay."""
    rows, seen, curvature, theta = problem.rows, first.problem.rows, first.curvature, first.point.theta
    if not (isinstance(rows, MemoryRows) and isinstance(seen, MemoryRows) and isinstance(curvature, MatrixCurvature)):
        return None
    if not _may_pay(problem):
        return None
    probe = _probe(curvature)
    if (factors := leverage.importance_factors(seen, theta, probe)) is None:
        return None
    size = min(_ROWS_PER_PARAMETER * problem.size, rows.n_rows // _LEAST_GROWTH)
    with leverage.weighing(rows, probe, size * factors) as draw:
        point = first_point(problem, theta)
        sample = Problem(draw(2 * size), problem.penalty, problem.fit_intercept)
    sample.basis = sample.basis_about(first.problem.basis.centre)
    return _step_by_sample(problem, sample, point), sample


def _may_pay(problem: Problem) -> bool:
    rows = problem.rows
    simple = problem.family.name == "binomial" and problem.penalty.smooth and bool(rows.is_dense.all())
    tall = rows.pass_cost > _LEAST_PASS_COST and rows.n_rows > 100 * _LEAST_GROWTH * problem.size
    return simple and tall and rows.n_columns >= _LEAST_COLUMNS


def _probe(curvature: MatrixCurvature) -> np.ndarray:
    """A random direction whose covariance is the inverse Hessian, and which is long in any column that never varied."""
    probe = curvature.unwhiten(np.random.default_rng(0).choice([-1.0, 1.0], curvature.problem.size))
    lowest, highest = curvature.source.rows.ranges
    extra = (lowest == highest) * 1e3 / np.maximum(np.abs(lowest), 1)
    return probe + np.append(extra, -(extra @ lowest))


def _step_by_sample(problem: Problem, sample: Problem, point: Point) -> Point:
    """A step whose model is the sample itself. Newton's is quadratic, which a rare flag's loss is far from."""
    ladder = Ladder(_Tilted(sample, point), None)
    search = Search(ladder, _MODEL, point, ladder.first(point), History(sample.rows))
    search.run()
    further = problem.evaluate(search.point.theta)
    return further if further.value < point.value else point
