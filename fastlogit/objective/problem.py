"""The function to minimise: the rows' loss plus a penalty."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.rows import Rows


class Point(NamedTuple):
    theta: np.ndarray
    value: float  # infinite if anything overflowed
    gradient: np.ndarray  # of the loss and the L2 penalty


class Problem:
    """Without `fit_intercept`, `theta` still holds the intercepts, and they stay zero."""

    def __init__(self, rows: Rows, penalty: Penalty, fit_intercept: bool) -> None:
        self.rows, self.penalty, self.fit_intercept, self.family = rows, penalty, fit_intercept, rows.family
        self.size = len(penalty.l2)
        self.mean_weight = float(rows.weights.class_totals.sum()) / rows.n_rows
        # Adding one number to every class's coefficient changes no probability. A smooth penalty is least
        # where they sum to zero, so the search stays there.
        self.zero_sum = self.family.k > 1 and penalty.smooth

    def evaluate(self, theta: np.ndarray) -> Point:
        loss, gradient = self.rows.evaluate(theta)
        if not self.fit_intercept:
            gradient[-self.family.n_intercepts :] = 0
        elif len(constant := self.idle_columns):
            # Made exact, so that centring leaves zero and not rounding error.
            columns, intercepts = self.family.split(gradient)
            columns[constant] = self.rows.ranges.lowest[constant, None] * self.family.common_slope(intercepts)
        value = loss + self.penalty.value(theta)
        gradient += self.penalty.l2 * theta
        return Point(theta, value if math.isfinite(value + gradient.sum()) else math.inf, gradient)

    def repenalised(self, point: Point, old: Penalty) -> Point:
        """What `evaluate` would give at a point that was evaluated under another penalty."""
        theta, value, gradient = point
        value += self.penalty.value(theta) - old.value(theta)
        return Point(theta, value, gradient + (self.penalty.l2 - old.l2) * theta)

    def parameters_of(self, columns: np.ndarray) -> np.ndarray:
        """From a mask of columns to one of parameters, intercepts included."""
        return np.append(np.repeat(columns, self.family.k), np.ones(self.family.n_intercepts, bool))

    def select(self, columns: np.ndarray) -> "Problem":
        """The problem with the other columns' coefficients held at zero."""
        if columns.all():
            return self
        inside = self.parameters_of(columns)
        return Problem(self.rows.select(columns), self.penalty.select(inside), self.fit_intercept)

    def hessp(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.rows.hessp(theta, direction) + self.penalty.l2 * direction

    def project(self, vector: np.ndarray) -> np.ndarray:
        if not self.zero_sum:
            return vector
        by_class = vector.reshape(-1, self.family.k)
        return (by_class - by_class @ np.full((self.family.k, 1), 1 / self.family.k)).ravel()

    @functools.cached_property
    def shiftable(self) -> np.ndarray:
        """For each column of a multinomial model, then its intercept: whether no step need shift all classes."""
        if self.penalty.smooth:
            return np.ones(self.rows.n_columns + 1, bool)
        return np.logical_not(self.penalty.holds.reshape(-1, self.family.k).any(axis=1))

    @functools.cached_property
    def may_separate(self) -> bool:
        """Whether some coefficient is free to run off to infinity."""
        n_coef = self.size - self.family.n_intercepts
        return not all(self.penalty.resists(sign)[:n_coef].all() for sign in (1, -1))

    def null_theta(self) -> np.ndarray:
        theta = np.zeros(self.size)
        if self.fit_intercept:
            self.family.split(theta)[1][:] = self.family.null_intercepts(self.rows.weights.class_totals)
        return self.penalty.clip(theta)

    def null_value(self) -> float:
        """The loss of a model that ignores X and any offset."""
        totals = self.rows.weights.class_totals
        if not self.fit_intercept:
            return float(totals.sum()) * (math.log(len(totals)) if self.family.link != "cloglog" else 1.0)
        totals = totals[totals > 0]
        return float(totals @ np.log(totals.sum() / totals))

    @functools.cached_property
    def idle_columns(self) -> np.ndarray:
        """Constant columns, whose work the intercept does at no cost."""
        return np.flatnonzero(np.equal(*self.rows.ranges) & self.fit_intercept)

    def with_idle_at_rest(self, point: Point) -> Point:
        """The same predictions, with those columns' coefficients as near zero as they may be."""
        idle, rest = self.idle_columns, self.family.split(self.penalty.clip(np.zeros(self.size)))[0]
        coef, intercepts = self.family.split(theta := point.theta.copy())
        if np.array_equal(coef[idle], rest[idle]):
            return point
        intercepts += self.family.intercept_sign * self.rows.ranges.lowest[idle] @ (coef - rest)[idle]
        coef[idle] = rest[idle]
        return self.evaluate(theta)

    @functools.cached_property
    def can_centre(self) -> np.ndarray:
        lowest, highest = self.rows.ranges
        return (self.rows.is_dense | (lowest > 0) | (highest < 0)) & self.fit_intercept

    def basis_about(self, centre: np.ndarray) -> Basis:
        """Columns centred there if they can be, and scaled into [-1, 1] by powers of two, which is exact."""
        lowest, highest = self.rows.ranges
        centre = np.where(self.can_centre, np.minimum(np.maximum(centre, lowest), highest), 0.0)
        reach = np.maximum(highest - centre, centre - lowest)
        # A column too small to matter beside its penalty is not scaled up so far that the penalty overflows.
        reach = np.maximum(reach, 1e-100 * np.sqrt(self.family.split(self.penalty.l2)[0][:, 0]) * (reach > 0))
        return Basis(centre, np.ldexp(1.0, -np.maximum(np.frexp(reach)[1], -1000)))

    @functools.cached_property
    def basis(self) -> Basis:
        """The best basis known so far. It starts with each column's value that is nearest zero."""
        return self.basis_about(np.zeros(self.rows.n_columns))

    def move_bound(self, step: np.ndarray) -> float:
        """A bound, without reading the rows, on how far `step` moves any row's log-odds."""
        lowest, highest = self.rows.ranges
        coef, intercepts = self.family.split(step)
        at_middle = np.abs(self.family.intercept_sign * intercepts + (0.5 * lowest + 0.5 * highest) @ coef)
        bound = float((at_middle + (0.5 * highest - 0.5 * lowest) @ np.abs(coef)).max())
        if self.rows.row_norm < math.inf:
            bound = min(bound, np.abs(intercepts).max() + self.rows.row_norm * np.linalg.norm(coef, axis=0).max())
        return bound if self.family.k == 1 else 2 * bound
