"""Curvatures for many classes on dense columns. They leave out the blocks that couple one class to another.

Both are preconditioners. The trust-region method gets the couplings from the products of `ClassPairs`.
"""

import copy
import itertools
from collections.abc import Callable

import numpy as np
import scipy.linalg

from fastlogit.data.design import Basis
from fastlogit.kernels import pairs
from fastlogit.kernels.cholesky import inverse_factor_in_blocks
from fastlogit.kernels.products import LeftFactor, padded_copy
from fastlogit.kernels.program import Program, by_row
from fastlogit.kernels.threads import for_each
from fastlogit.objective.class_pairs import ClassSample
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.bfgs import Product, Secants
from fastlogit.optimize.costs import COSTS, Kind
from fastlogit.optimize.curvature.base import Curvature
from fastlogit.optimize.curvature.scaled import ScaledCurvature
from fastlogit.optimize.stopping import FAST_RATE

_SINGLE_NOISE = 1e-5  # the share of a column's curvature below which single precision cannot be believed
_LEVENBERG_RIDGES = 10


class _ByClass(ScaledCurvature):
    """Each class's columns are centred on its own means, which frees them from its intercept."""

    _multiply: Callable[[np.ndarray | None], np.ndarray]

    def __init__(self, problem: Problem, point: Point, basis: Basis, previous: Curvature | None) -> None:
        super().__init__(problem, point)
        self.basis = basis
        self._pairs = problem.rows.class_pairs(point.theta)
        if isinstance(previous, _ByClass) and previous._pairs is self._pairs and previous.basis is basis:
            self._multiply = previous._multiply
        else:
            self._multiply = self._pairs.product(basis)
        self._has_overshot: bool = isinstance(previous, _ByClass) and previous._has_overshot
        sums = self._multiply(None)
        self._totals = sums[-1]
        self._mean = np.divide(sums[:-1], self._totals, out=np.zeros_like(sums[:-1]), where=self._totals > 0)
        self.means = basis.centre[:, None] + self._mean / basis.scale[:, None]
        self._mean *= problem.fit_intercept
        self.centre = self.means * problem.fit_intercept
        self._ridge = problem.family.split(problem.penalty.l2)[0][:, 0] * basis.scale**2
        self.stretch = problem.parameter_scale(basis)

    def _damp(self, squares: np.ndarray) -> np.ndarray:
        """Given the blocks' diagonals without the ridge, scale the intercepts, and return the damping for the rest.

        It also keeps a step sane in a rare column that a class's sample has missed.
        """
        problem = self.problem
        own = np.append(squares + self._ridge[:, None], self._totals)
        variance = squares / np.maximum(self._totals, 1e-300)
        extra = self._damping(self.stretch, own, self._mean, variance) + np.zeros(problem.size)
        intercepts = (own + extra)[problem.n_coef :]
        self.stretch[problem.n_coef :] *= (intercepts > 0) / np.sqrt(np.maximum(intercepts, 1e-300))
        return problem.family.split(extra)[0]

    def _weighted_rows(self, sample: ClassSample, first: int, end: int) -> np.ndarray:
        """The rows of some classes, centred and weighted, so that their products are those classes' blocks."""
        span = slice(sample.starts[first], sample.starts[end])
        values = self._pairs.values(sample.rows[span], self.basis)
        bounds = itertools.pairwise(sample.starts[first : end + 1] - span.start)
        for mean, (low, high) in zip(self._mean.T[first:end].astype(np.float32), bounds):
            values[low:high] -= mean
        values *= np.sqrt(sample.weights[span, None] / self.problem.mean_weight).astype(np.float32)
        return values

    def reused_for(self, problem: Problem) -> "_ByClass | None":
        """Only for the same rows in another precision. A new penalty is better served by forming it again."""
        if problem.penalty is not self.problem.penalty:
            return None
        reused = copy.copy(self)
        Curvature.__init__(reused, problem, self.point)
        reused._pairs = problem.rows.class_pairs(None)
        reused._multiply = reused._pairs.product(self.basis)
        reused._pairs.set_next_rate(self._pairs)
        return reused

    def learn(self, secants: Secants, old: Point, new: Point, whitened_step: np.ndarray) -> Secants:
        """A step that gains little, and leaves much of the gradient, shows that the pairs are too few."""
        rate = self._decrement(new) / max(self._decrement(old), 1e-300)
        self._has_overshot |= rate > 1
        if rate > FAST_RATE and old.value - new.value < COSTS.near * new.value:
            self._pairs.draw_more()
        return secants

    def _decrement(self, point: Point) -> float:
        return float(np.linalg.norm(self.whitened_gradient(point)) / np.sqrt(self.problem.magnitude(point)))

    def hessian_product(self, point: Point, secants: Secants) -> Product:
        problem = self.problem
        problem.rows.class_pairs(point.theta)
        decrement = min(self._decrement(point), 1)
        self._pairs.set_next_damping(decrement)
        scale = self.basis.scale[:, None]
        offsets = np.ascontiguousarray(
            self._mean - (0 if problem.fit_intercept else self.basis.centre[:, None] * scale)
        )
        factors = self.stretch.copy()
        problem.family.split(factors)[0][...] /= scale
        ridge = np.repeat(np.append(self._ridge, 0), problem.family.k)
        # Under a weak ridge, a step can wake classes that have no curvature yet. Levenberg's damping shortens it.
        ridge *= 1 + self._has_overshot * _LEVENBERG_RIDGES * decrement

        def product(whitened: np.ndarray) -> np.ndarray:
            # As `exact_product`, but in the basis, where single precision suffices.
            step = problem.project(problem.uncentred(self._unwhiten_scaled(whitened) * factors, offsets))
            change = self._multiply(step.reshape(-1, problem.family.k)).ravel()
            change += ridge * step
            problem.rows.meter.rows_read += problem.rows.n_rows
            return self._whiten_scaled(problem.centred(change, offsets, factors)) + _SINGLE_NOISE**2 * whitened

        return product


class SharedEigenbasis(_ByClass):
    """Every class's block is taken as diagonal in the eigenvectors of the pooled covariance.

    This corrects a Kronecker product's eigenvalues, as in George and others, "Fast approximate natural gradient descent
    in a Kronecker-factored eigenbasis", 2018. The eigenvectors change little, so they are found only once.
    """

    kind = Kind.EIGENBASIS
    _axes: np.ndarray
    _to_axes: LeftFactor
    _from_axes: LeftFactor

    def __init__(self, problem: Problem, point: Point, basis: Basis, previous: Curvature | None) -> None:
        super().__init__(problem, point, basis, previous)
        k = problem.family.k
        if isinstance(previous, SharedEigenbasis) and np.array_equal(previous.basis.scale, basis.scale):
            self._axes, self._to_axes, self._from_axes = previous._axes, previous._to_axes, previous._from_axes
        else:
            self._axes = padded_copy(self._eigenvectors())
            self._to_axes = LeftFactor(self._axes.T, k, self._pairs.n_threads)
            self._from_axes = LeftFactor(self._axes, k, self._pairs.n_threads)
        sample = self._pairs.rows_by_class(COSTS.rows_for_a_variance, self._totals)
        single_axes = (self._axes / np.abs(self._axes).max(axis=0)).astype(np.float32)
        variances, squares = np.empty((2, k, len(self._axes)))
        # Classes whose rows make a product of an efficient size, unless that leaves few tasks.
        group = 1 + min(1024 // COSTS.rows_for_a_variance, k // 16)

        def measure(number: int) -> None:
            first = number * group
            end = min(first + group, k)
            values = self._weighted_rows(sample, first, end)
            rotated = values @ single_axes
            for c in range(first, end):
                span = slice(*sample.starts[c : c + 2] - sample.starts[first])
                squares[c] = np.einsum("ij,ij->j", values[span], values[span])
                variances[c] = np.einsum("ij,ij->j", rotated[span], rotated[span])

        for_each(measure, -(-k // group), self._pairs.n_threads)
        variances *= problem.mean_weight * np.abs(self._axes).max(axis=0) ** 2
        # A class's few rows may lack a direction that others show it to have.
        pooled = np.outer(self._totals / max(self._totals.sum(), 1e-300), variances.sum(axis=0))
        own = 0.9 * variances + 0.1 * pooled + self._ridge @ np.square(self._axes)
        damping = self._damp(squares.T * problem.mean_weight)
        if self.is_damped:
            own += damping.T @ np.square(self._axes)
        floor = _SINGLE_NOISE**2 * own.max(axis=1, keepdims=True)
        self._inverse_roots = np.ascontiguousarray(((own > 0) / np.sqrt(np.maximum(own + floor, 1e-300))).T)

    def _eigenvectors(self) -> np.ndarray:
        """In the metric of the ridge, so that it is diagonal too."""
        problem = self.problem
        count = 1 + COSTS.block_rows_per_column * problem.rows.n_columns // problem.family.k
        values = self._weighted_rows(self._pairs.rows_by_class(count, self._totals), 0, problem.family.k)
        covariance = (values.T @ values).astype(np.float64) * (problem.mean_weight / problem.family.k)
        metric = self._ridge + _SINGLE_NOISE * covariance.diagonal()
        units = 1 / np.sqrt(np.where(metric > 0, metric, 1))[:, None]
        scaled = (covariance * units * units.T).astype(np.float32)
        return scipy.linalg.eigh(scaled, driver="evd", check_finite=False)[1] * units

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        coef = self.problem.family.split(gradient)[0]
        np.multiply(self._to_axes.times(coef), self._inverse_roots, out=coef)
        return gradient

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        coef, intercepts = self.problem.family.split(whitened)
        return np.append(self._from_axes.times(coef * self._inverse_roots), intercepts)


class PerClass(_ByClass):
    """A whole block for each class, X' diag(p (1 - p)) X plus the ridge, from a few rows for each column."""

    kind = Kind.PER_CLASS

    def __init__(self, problem: Problem, point: Point, basis: Basis, previous: Curvature | None) -> None:
        super().__init__(problem, point, basis, previous)
        n_columns = problem.rows.n_columns
        k = problem.family.k
        size = self._pairs.size
        sample = self._pairs.rows_by_class(COSTS.block_rows_per_column * n_columns, self._totals)
        self._roots = np.zeros((k, size, size), np.float32)
        squares = np.empty((k, n_columns))

        def multiply(c: int) -> None:
            values = self._weighted_rows(sample, c, c + 1)
            self._roots[c, :n_columns, :n_columns] = block = values.T @ values
            squares[c] = block.diagonal()

        for_each(multiply, k, self._pairs.n_threads)
        squares *= problem.mean_weight
        diagonals = squares + self._ridge + self._damp(squares.T).T
        self._units = (diagonals > 0) / np.sqrt(np.maximum(diagonals, 1e-300))

        def factor(c: int) -> None:
            units = (self._units[c] * np.sqrt(problem.mean_weight)).astype(np.float32)
            block = self._roots[c, :n_columns, :n_columns] * units
            block *= units[:, None]
            np.fill_diagonal(block, 1 + 10 * _SINGLE_NOISE)
            root = inverse_factor_in_blocks(block, 1)
            is_usable = root is not None and np.isfinite(root).all()
            self._roots[c, :n_columns, :n_columns] = root if is_usable else np.eye(n_columns)

        for_each(factor, k, self._pairs.n_threads)

    def _apply(self, values: np.ndarray, transposed: bool) -> np.ndarray:
        k, size, _ = self._roots.shape
        vectors, out = np.zeros((2, k, size))
        vectors[:, : values.shape[1]] = values
        program = Program(k, 0.1 * size * size, block_rows=1)
        program.add(pairs.apply_triangles, by_row(self._roots), size, int(transposed), by_row(vectors), by_row(out))
        program.run(self._pairs.n_threads)
        return out[:, : values.shape[1]]

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        coef = self.problem.family.split(gradient)[0]
        coef[...] = self._apply(coef.T * self._units, transposed=False).T
        return gradient

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        step = whitened.copy()
        coef = self.problem.family.split(step)[0]
        coef[...] = (self._apply(coef.T, transposed=True) * self._units).T
        return step
