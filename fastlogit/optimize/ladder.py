"""Which curvature to pay for: the diagonal, a sample's matrix, or the exact one.

Costs are rough nanoseconds on one core. They depend on the data's shape alone, so that a fit takes the same path
on any number of threads.
"""

import functools
import math

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature import Curvature
from fastlogit.optimize.diagonal import DiagonalCurvature
from fastlogit.optimize.matrix import MatrixCurvature
from fastlogit.optimize.proximal import ProximalDiagonal, ProximalMatrix

MAX_MATRIX_SIZE = 4096
_ITERATION_OVERHEAD = 1.5e5
PASSES_WORTH_A_MATRIX = 25
_MOST_SLOWDOWN = 6
_NARROW = 16  # up to this size, single precision saves nothing


def iteration_cost(problem: Problem) -> float:
    return problem.rows.pass_cost + _ITERATION_OVERHEAD + 100 * problem.size


def matrix_cost(source: Problem) -> float:
    if source.size > MAX_MATRIX_SIZE:
        return math.inf
    return source.rows.hessian_cost + source.size**2 * (source.size / 100 + 10)


def is_tiny(problem: Problem) -> bool:
    """Whether the exact matrix is so cheap that it is formed afresh at every step."""
    return matrix_cost(problem) < 3.5 * _ITERATION_OVERHEAD


class Ladder:
    def __init__(self, problem: Problem, sample: Problem | None) -> None:
        self.problem, self.sample = problem, sample
        self.is_tiny = is_tiny(problem)
        self.always_exact = self.is_tiny or problem.rows.hessian_is_free
        self.exact_is_affordable = self.passes_for(problem) < PASSES_WORTH_A_MATRIX
        self.sample_is_tested = False  # whether an earlier fit converged with its curvature
        self.caution = 1.0  # for a matrix's damping
        self.passes_on_diagonal, self.decrement_at_renewal = 0.0, math.inf
        self.precise = self.always_exact or problem.size <= _NARROW or not problem.rows.is_dense.all()

    def passes_for(self, source: Problem) -> float:
        """The cost of a matrix from `source`, in iterations."""
        return matrix_cost(source) / iteration_cost(self.problem)

    @property
    def can_adapt(self) -> bool:
        """Whether the sample's matrix costs so much that it is best formed once, at the start, and then adapted."""
        simple = self.problem.family.name == "binomial" and self.problem.fit_intercept and self.problem.penalty.smooth
        return simple and self.sample is not None and self.passes_for(self.sample) > 1.5 and self._sample_matrix_pays

    @functools.cached_property
    def _sample_matrix_pays(self) -> bool:
        """The more the columns are correlated, the more passes the diagonal would need instead."""
        assert self.sample is not None
        cost = self.passes_for(self.sample) / PASSES_WORTH_A_MATRIX
        if not 1 < cost < _MOST_SLOWDOWN or not self.problem.penalty.smooth:
            return cost <= 1
        null = self.sample.evaluate(self.sample.null_theta())
        diagonal = DiagonalCurvature(self.sample, null)
        step = diagonal.step(null)
        return float(step.direction @ self.sample.hessp(null.theta, step.direction)) > cost**2 * step.decrement

    def first(self, point: Point) -> Curvature:
        source = self.problem if self.sample is None or self._missed_an_outlier(self.sample) else self.sample
        # Without a sample to start from, the point travels far, and the matrix must be formed more than once.
        times = 1 if self.sample or self.always_exact else 3 if source.rows.n_rows < 8 * source.size else 2
        pays = (
            self._sample_matrix_pays
            if source is self.sample
            else times * self.passes_for(source) <= PASSES_WORTH_A_MATRIX
        )
        return self.matrix(source, point) if pays else self.diagonal(point)

    def _missed_an_outlier(self, sample: Problem) -> bool:
        whole, seen = (
            0.5 * highest - 0.5 * lowest for lowest, highest in (self.problem.rows.ranges, sample.rows.ranges)
        )
        return self.exact_is_affordable and bool(((seen > 0) & (whole > 30 * seen)).any())

    def diagonal(self, point: Point) -> Curvature:
        return (DiagonalCurvature if self.problem.penalty.smooth else ProximalDiagonal)(self.problem, point)

    def matrix(self, source: Problem, point: Point) -> Curvature:
        kind = MatrixCurvature if self.problem.penalty.smooth else ProximalMatrix
        curvature = kind(self.problem, source, point, self.precise, self.caution)
        self.precise = curvature.precise
        if source is not self.problem:
            self.problem.basis = self.problem.basis_about(source.basis.centre)
        return curvature

    def best(self, point: Point) -> Curvature:
        """The exact matrix, if the problem is not too large for one."""
        return self.diagonal(point) if self.problem.size > MAX_MATRIX_SIZE else self.matrix(self.problem, point)

    def renewed(self, old: Curvature, point: Point, pace: "Pace", hurried: bool) -> Curvature | None:
        """A better model, if it would save more passes than it costs, or if iterations are running out."""
        if hurried and isinstance(old, MatrixCurvature):  # if smooth, the old one can precondition the true step
            worth = not self.problem.penalty.smooth or 4 * pace.passes_spent > self.passes_for(self.problem)
            return self.best(point) if worth else None
        if isinstance(old, DiagonalCurvature):
            source = self.sample or self.problem
            self.passes_on_diagonal += pace.last_passes
            if pace.is_slow and (2 if self.sample else 0.5) * self.passes_on_diagonal > self.passes_for(source):
                return self.matrix(source, point)
            return self.diagonal(point) if pace.diagonal_is_stale(old.damped) else None
        if self.exact_is_affordable and old.damped and pace.decrement < 0.05:
            return self.best(point)  # it will be needed before the end anyway
        # If the point has moved far, the fault may be the point's and not the sample's; but not twice running.
        excused = pace.travelled > min(pace.rate, 0.3) and pace.decrement < 0.8 * self.decrement_at_renewal
        source = old.source if excused else self.problem
        noise = 0.0 if source is self.problem else math.sqrt(2 * source.size / source.rows.n_rows)
        saved = pace.passes_left(pace.rate) - pace.passes_left(max(noise, min(0.5 * pace.decrement, 0.5)))
        if min(saved, 4 * pace.passes_spent) > self.passes_for(source):
            self.decrement_at_renewal = pace.decrement
            return self.matrix(source, point)
        return None


class Pace:
    """How fast the relative decrement has fallen since the curvature was last formed."""

    def __init__(self, tol: float, decrement: float, n_passes: float) -> None:
        self.tol, self.decrement, self.n_passes = tol, decrement, n_passes
        self.rate = self.travelled = self.passes_spent = self.last_passes = 0.0

    def record(self, decrement: float, n_passes: float) -> None:
        self.rate = decrement / self.decrement if self.decrement else 1.0
        self.travelled += self.decrement
        self.last_passes = n_passes - self.n_passes
        self.passes_spent += self.last_passes
        self.decrement, self.n_passes = decrement, n_passes

    def passes_left(self, rate: float) -> float:
        if self.decrement <= self.tol:
            return 0.0
        return math.ceil(math.log(max(self.tol / self.decrement, 1e-300)) / math.log(min(max(rate, 1e-9), 0.95)))

    @property
    def is_slow(self) -> bool:
        return self.passes_left(self.rate) > 12

    def diagonal_is_stale(self, damped: bool) -> bool:
        """Renewing the diagonal restarts L-BFGS, so it waits until progress is slow."""
        return self.passes_spent >= (4 if damped else 12) and self.travelled > 0.2 and self.passes_left(self.rate) > 20
