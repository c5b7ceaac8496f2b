"""The function to minimise: the rows' loss plus a penalty."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.kernels import parameters
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.rows import Moves, Rows

_EPSILON = np.finfo(np.float64).eps


class Point(NamedTuple):
    theta: np.ndarray
    value: float  # infinite if anything overflowed
    gradient: np.ndarray  # of the loss and the L2 penalty


class Problem:
    """It also owns the layout of the parameters: which are free, their gauge, and the basis of the columns.

    Parameters
    ----------
    fit_intercept
        If False, `theta` still has the intercepts, and they stay zero.
    held
        A mask of other parameters that stay zero. A multinomial model must then hold its first class.
    """

    def __init__(self, rows: Rows, penalty: Penalty, fit_intercept: bool, held: np.ndarray | None = None) -> None:
        self.rows = rows
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.held = held
        self.family = rows.family
        self.size = len(penalty.l2)
        self.n_coef = self.size - self.family.n_intercepts
        self.mean_weight = float(rows.weights.class_totals.sum()) / rows.n_rows
        # Adding one number to every class's coefficient changes no probability. A smooth penalty is least
        # where they sum to zero, so the search stays there.
        self.zero_sum = self.family.k > 1 and penalty.smooth and held is None

    # Related problems

    def on(self, rows: Rows) -> "Problem":
        """The same problem on other rows."""
        return Problem(rows, self.penalty, self.fit_intercept, self.held)

    def holding(self, parameters: np.ndarray) -> "Problem":
        held = np.zeros(self.size, bool) if self.held is None else self.held.copy()
        held[parameters] = True
        return Problem(self.rows, self.penalty, self.fit_intercept, held)

    def select(self, columns: np.ndarray, rows: Rows | None = None) -> "Problem":
        """The problem with only these columns. `rows` has only them, if such rows are at hand."""
        if columns.all():
            return self
        inside = self.parameters_of(columns)
        held = None if self.held is None else self.held[inside]
        return Problem(rows or self.rows.select(columns), self.penalty.select(inside), self.fit_intercept, held)

    # The objective

    def evaluate(self, theta: np.ndarray) -> Point:
        loss, gradient = self.rows.evaluate(theta)
        if not self.fit_intercept:
            gradient[self.n_coef :] = 0
        elif len(constant := self.idle_columns):
            # Made exact, so that centring leaves zero and not rounding error.
            columns, intercepts = self.family.split(gradient)
            columns[constant] = self.rows.ranges.lowest[constant, None] * self.family.common_slope(intercepts)
        value = loss + parameters.add_ridge(theta, self.penalty.l2, gradient) + self.penalty.absolute_value(theta)
        return Point(theta, value if math.isfinite(value) else math.inf, gradient)

    def repenalised(self, point: Point, old: Penalty) -> Point:
        """What `evaluate` would give at a point that was evaluated under another penalty."""
        theta, value, gradient = point
        value += self.penalty.value(theta) - old.value(theta)
        return Point(theta, value, gradient + (self.penalty.l2 - old.l2) * theta)

    def hessp(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        product = self.rows.hessp(theta, direction)
        parameters.add_ridge(direction, self.penalty.l2, product)
        return product

    def magnitude(self, point: Point) -> float:
        """What tolerances and rounding errors are relative to."""
        return max(point.value, 1e-300)

    def rounding_level(self, theta: np.ndarray) -> float:
        """The relative decrement at which a step's gain is rounding error, which grows where terms cancel."""
        coef, intercepts = self.family.split(theta)
        columns, distances = self._columns_off_zero
        cancelling = np.abs(intercepts).max() + (distances @ np.abs(coef[columns])).max()
        return min(math.sqrt(_EPSILON * max(cancelling, 400)), 1e-4)

    def duality_gap(self, point: Point, means: np.ndarray, stretch: np.ndarray) -> float:
        """A bound on how far the objective is above its minimum; infinite unless every coefficient has a penalty.

        `parameters.duality_gap` derives it for the coefficients. The intercepts have no penalty, so they are first
        given their Newton step, for which the columns' weighted `means` and the intercepts' `stretch` are needed.
        """
        theta, value, gradient = point
        gradient = self.centred(gradient, means, np.ones(self.size)) if self.fit_intercept else gradient
        intercepts = gradient[self.n_coef :] * stretch[self.n_coef :]
        coef = slice(self.n_coef)
        loss = value - self.penalty.value(theta)
        gap = self.penalty.select(coef).duality_gap(theta[coef], gradient[coef], loss)
        return gap + 0.5 * float(intercepts @ intercepts) * len(intercepts)

    @functools.cached_property
    def may_separate(self) -> bool:
        """Whether some coefficient is free to run off to infinity."""
        return not all(self.penalty.resists(sign)[: self.n_coef].all() for sign in (1, -1))

    @property
    def has_empty_class(self) -> bool:
        return self.fit_intercept and not self.rows.weights.class_totals.all()

    # Particular points

    def null_theta(self) -> np.ndarray:
        """The model that ignores X. Its intercepts cancel the typical offset."""
        theta = np.zeros(self.size)
        if self.fit_intercept:
            null = self.family.null_intercepts(self.rows.weights.class_totals)
            theta[self.n_coef :] = null - self.family.intercept_sign * self.rows.typical_offset
        if self.held is not None and self.family.k > 1:
            theta[self.n_coef :] -= theta[self.n_coef]
        return self.penalty.clip(self.project(theta))

    def null_value(self) -> float:
        """The loss of a model that ignores X and any offset."""
        totals = self.rows.weights.class_totals
        if not self.fit_intercept:
            return float(totals.sum()) * (math.log(len(totals)) if self.family.link != "cloglog" else 1.0)
        totals = totals[totals > 0]
        return float(totals @ np.log(totals.sum() / totals))

    def feasible(self, theta: np.ndarray) -> np.ndarray:
        """A start, within the bounds and the gauge. A class with no weight is put where it has no probability."""
        if self.has_empty_class:
            theta = theta.copy()
            theta[self.n_coef :] = self.null_theta()[self.n_coef :]
        return self.penalty.clip(self.project(theta))

    @functools.cached_property
    def idle_columns(self) -> np.ndarray:
        """Constant columns, whose work the intercept does at no cost."""
        return np.flatnonzero(np.equal(*self.rows.ranges) & self.fit_intercept)

    def with_idle_at_rest(self, point: Point) -> Point:
        """The same predictions, with those columns' coefficients as near zero as they may be."""
        idle = self.idle_columns
        rest = self.family.split(self.penalty.clip(np.zeros(self.size)))[0]
        theta = point.theta.copy()
        coef, intercepts = self.family.split(theta)
        if np.array_equal(coef[idle], rest[idle]):
            return point
        intercepts += self.family.intercept_sign * self.rows.ranges.lowest[idle] @ (coef - rest)[idle]
        coef[idle] = rest[idle]
        return self.evaluate(theta)

    # The free parameters and the gauge

    def parameters_of(self, columns: np.ndarray) -> np.ndarray:
        """From a mask of columns to one of parameters, intercepts included."""
        return np.append(np.repeat(columns, self.family.k), np.ones(self.family.n_intercepts, bool))

    @functools.cached_property
    def free(self) -> np.ndarray:
        """The places in theta that vary, intercepts first."""
        intercepts = np.arange(self.n_coef, self.size if self.fit_intercept else 0)
        places = np.concatenate((intercepts, np.arange(self.n_coef)))
        return places if self.held is None else places[~self.held[places]]

    def project(self, vector: np.ndarray) -> np.ndarray:
        """Onto the gauge."""
        if not self.zero_sum:
            return vector
        projected = np.empty(self.size)
        parameters.subtract_class_means(vector, self.family.k, projected)
        return projected

    @functools.cached_property
    def shiftable(self) -> np.ndarray:
        """For each column of a multinomial model, then its intercept: whether no step need shift all classes."""
        if self.penalty.smooth:
            return np.full(self.rows.n_columns + 1, self.zero_sum)
        return np.logical_not(self.penalty.holds.reshape(-1, self.family.k).any(axis=1))

    def with_least_l1(self, theta: np.ndarray) -> np.ndarray:
        """Shift each column's classes, in place, so that their median is zero, which is where pure L1 is least.

        No probability changes, so a curvature that does not see that direction would crawl along it.
        """
        k = self.family.k
        if k > 1:
            by_class = theta.reshape(-1, k)
            columns = np.flatnonzero(self._has_pure_l1 & (np.count_nonzero(by_class, axis=1) > k / 2))
            ordered = np.sort(by_class[columns], axis=1)
            by_class[columns] -= np.clip(0, ordered[:, (k - 1) // 2], ordered[:, k // 2])[:, None]
        return theta

    @functools.cached_property
    def _has_pure_l1(self) -> np.ndarray:
        l2, l1, lower, upper = self.penalty
        return ((l1 > 0) & (l2 == 0) & np.isinf(lower) & np.isinf(upper)).reshape(-1, self.family.k).all(axis=1)

    # The basis of the columns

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
    def first_basis(self) -> Basis:
        """Until their means are known, columns are centred on their values that are nearest zero."""
        return self.basis_about(np.zeros(self.rows.n_columns))

    def basis_like(self, other: Basis) -> Basis:
        """About another's centre. It is the same object if it can be, so that the rows can keep their program."""
        if other is self.first_basis:
            return other
        basis = self.basis_about(other.centre)
        return other if all(map(np.array_equal, basis, other)) else basis

    def recentred(self, basis: Basis, mean: np.ndarray, variance: np.ndarray) -> Basis | None:
        """A basis about the columns' weighted means, if some lie far from their centres. The moments are in `basis`."""
        mean = mean.mean(axis=1)
        is_far = self.can_centre & (mean * mean > 4 * variance.mean(axis=1))
        better = self.basis_about(basis.centre + is_far * mean / basis.scale)
        return None if np.array_equal(better.centre, basis.centre) else better

    @functools.cached_property
    def _columns_off_zero(self) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = self.rows.ranges
        distances = np.maximum(lowest, -highest)
        columns = np.flatnonzero(distances > 0)
        return columns, distances[columns]

    def parameter_scale(self, basis: Basis) -> np.ndarray:
        """The basis's scale for each parameter, and zero for one that must not move."""
        scale = np.empty(self.size)
        coef, intercepts = self.family.split(scale)
        coef[:] = basis.scale[:, None]
        coef[self.idle_columns] = 0
        intercepts[:] = self.fit_intercept
        return scale if self.held is None else scale * ~self.held

    def centred(self, gradient: np.ndarray, centre: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The gradient for columns that have `centre`, of shape (columns, 1 or k), taken off; times `factors`."""
        out = np.empty(len(gradient))
        parameters.centre_gradient(gradient, centre, self.family.k, self.family.has_thresholds, factors, out)
        return out

    def uncentred(self, step: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Turn a step for centred columns, in place, into one for the raw columns."""
        parameters.shift_intercepts(step, centre, self.family.k, -self.family.intercept_sign)
        return step

    # How far a step moves the rows

    def move_bound(self, step: np.ndarray) -> float:
        """A bound on `moves` that reads no rows."""
        lowest, highest = self.rows.ranges
        coef, intercepts = self.family.split(step)
        at_middle = np.abs(self.family.intercept_sign * intercepts + (0.5 * lowest + 0.5 * highest) @ coef)
        bound = float((at_middle + (0.5 * highest - 0.5 * lowest) @ np.abs(coef)).max())
        if self.rows.row_norm < math.inf:
            bound = min(bound, np.abs(intercepts).max() + self.rows.row_norm * np.linalg.norm(coef, axis=0).max())
        return bound * min(self.family.k, 2) * self.family.steepest

    def moves(self, theta: np.ndarray, step: np.ndarray, enough: float = 0.0) -> Moves:
        """What a step does to the rows; or `move_bound`, if that is at most `enough`.

        A Newton step moves a separated row or an outlier by 1 in log-odds, which under another link can be a small
        move of the predictor. So the move in log-odds counts as `largest` too.
        """
        if (bound := self.move_bound(step)) <= enough:
            return Moves(bound, bound)
        moves = self.rows.moves(theta, step)
        return Moves(max(moves.largest, moves.in_log_odds), moves.harmful)
