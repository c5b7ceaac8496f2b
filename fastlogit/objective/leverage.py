"""A sample drawn by leverage, for data in which a few rows hold most of the curvature: rare events, rare flags.

A row's leverage is its curvature times x' H^-1 x. The second factor is estimated as (probe . x)^2, for one random
`probe` whose covariance is the inverse of a first sample's Hessian. That costs one more product in one pass.
"""

import math
from collections.abc import Callable

import numpy as np

from fastlogit.data.sampling import draw
from fastlogit.kernels import sampling, vectors
from fastlogit.kernels.program import by_row
from fastlogit.objective.family import Terms
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.problem import Point, Problem
from fastlogit.objective.rows import Rows

_UNEVEN = 6  # the mean square of the rows' importance over its squared mean. Bell-shaped columns give about 2
_EVEN_SHARE = 0.25  # this much is drawn by weight alone, since curvature moves to other rows as the fit goes on


class LeverageSample(MemoryRows):
    stands_for: np.ndarray  # the inverse of each row's chance of being drawn

    def inflated_move(self, theta: np.ndarray, step: np.ndarray) -> float:
        curvature, change = _curvatures_and_changes(self, theta, step)
        return float(np.abs(change * self.stands_for).max(where=curvature > 0, initial=0))


def _curvatures_and_changes(rows: MemoryRows, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
    terms = rows.terms()
    return rows.row_values(terms, [terms.diagonal()[0], rows.change(terms, step)], theta)


def _importance_factors(sample: MemoryRows, theta: np.ndarray, probe: np.ndarray) -> np.ndarray | None:
    """What to multiply a row's curvature, leverage and weight by, to get its share of a better sample.

    None if this sample's rows are so alike in importance that no other would be much better.
    """
    curvature, change = _curvatures_and_changes(sample, theta, probe)
    leverage = np.minimum(curvature * change * change, 1)  # a true one is at most that
    factors = np.array([0.5, 0.5, _EVEN_SHARE]) / [curvature.sum(), leverage.sum(), sample.weights.class_totals.sum()]
    importance = factors[0] * curvature + factors[1] * leverage
    return factors if _UNEVEN < sample.n_rows * (importance @ importance) < np.inf else None


def draw_during(
    evaluate: Callable[[], Point], rows: Rows, seen: Rows, theta: np.ndarray, probe: np.ndarray, size: int
) -> tuple[Point, LeverageSample] | None:
    """Call `evaluate`, whose pass over `rows` then also finds each row's chance, and draw about `size` of them.

    `seen` is a first sample, with its optimum at `theta`. None if that shows that no other would be much better.
    """
    if not (isinstance(rows, MemoryRows) and isinstance(seen, MemoryRows)) or rows.family.has_thresholds:
        return None
    if (factors := _importance_factors(seen, theta, probe)) is None:
        return None
    chances = np.empty(rows.n_rows, np.float32)
    rate = 1.0

    def add_chances(terms: Terms) -> Callable[[], None]:
        program = terms.program
        total = program.sums()
        inputs = terms.diagonal()[0], rows.change(terms, probe), terms.block.weights
        program.add(sampling.chances, *inputs, size * factors, by_row(chances))
        program.add(vectors.add_rows, by_row(chances), 1, total)

        def limit_size() -> None:
            nonlocal rate
            rate = min(1.0, 2 * size / program[total][0])

        return limit_size

    rows.extend_next_evaluation(add_chances)
    point = evaluate()
    chosen, y, _ = draw(rows.response.y, chances, np.full(2, rate), rows.n_threads)
    stands_for = 1 / (rate * chances[chosen].astype(np.float64))
    weights = stands_for if rows.response.weights is None else stands_for * rows.response.weights[chosen]
    sample = LeverageSample(*rows.taken(chosen, y, weights))
    sample.stands_for = stands_for
    sample.inflation = stands_for.max(initial=1)
    return point, sample


class TiltedProblem(Problem):
    """A sample's objective plus a linear term, which gives it the value and gradient of all the rows at one point."""

    def __init__(self, sample: Problem, point: Point) -> None:
        super().__init__(sample.rows, sample.penalty, sample.fit_intercept, sample.held)
        own = sample.evaluate(point.theta)
        self._tilt = Point(point.theta, point.value - own.value, point.gradient - own.gradient)
        self._floor = 0.5 * point.value

    def evaluate(self, theta: np.ndarray) -> Point:
        own = super().evaluate(theta)
        origin, lift, slope = self._tilt
        value = own.value + lift + float(slope @ (theta - origin))
        # Where the sample lacks an outlier, the linear term falls for ever. So great a fall is not to be believed.
        return Point(theta, value if value > self._floor else math.inf, own.gradient + slope)
