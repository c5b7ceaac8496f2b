"""Curvature as a matrix, from a sample of the rows or from all of them."""

import copy
import math

import numpy as np
from scipy.linalg import blas

from fastlogit.data.design import Basis
from fastlogit.kernels import hessians
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.bfgs import Product, Secants
from fastlogit.optimize.conjugate import conjugate_step
from fastlogit.optimize.costs import COSTS, Kind
from fastlogit.optimize.curvature.base import NO_CURVATURE, Step
from fastlogit.optimize.curvature.quadratic import minimize_quadratic
from fastlogit.optimize.curvature.scaled import ProximalCurvature, ScaledCurvature
from fastlogit.optimize.curvature.whitening import relative_noise, whiten, whiten_regular
from fastlogit.optimize.plan import Plan
from fastlogit.optimize.records import Progress
from fastlogit.optimize.stopping import DEFAULT_TOL, LARGEST_MOVE, STALE_MOVE, Trust

# With ones on the diagonal, the least curvature that a direction needs for a factor to be safe, by `is_precise`.
_SAFE_CURVATURE = {False: 3e-6, True: 1e-11}
_ATTEMPTS = 5
_LEAST_PLAIN_VARIANCE = 0.005  # of a column in the basis, where its values are within 1 of zero
_MOST_EXCESS = 4  # the factor by which a matrix may overstate the curvature, and still be believed


class DenseCurvature(ScaledCurvature):
    """The Hessian of `source`, which is `problem` itself or a sample of its rows.

    It starts in single precision unless `is_precise`. If rounding would show, it centres the columns better, and then
    turns to double precision.
    """

    memory = 6
    product_accuracy = 1e-4  # its products cost next to nothing
    _hessian: np.ndarray  # of the source's loss, in the basis
    _null_space: np.ndarray | None = None  # scaled directions that have no curvature, and are left alone

    def __init__(self, problem: Problem, point: Point, basis: Basis, source: Problem, is_precise: bool) -> None:
        super().__init__(problem, point)
        self.kind = Kind.MATRIX if source is problem else Kind.SAMPLE_MATRIX
        self.source = source
        self.basis = basis
        self.is_precise = is_precise
        for attempt in range(_ATTEMPTS, 0, -1):
            self._hessian = source.rows.hessian(point.theta, self.basis, self.is_precise)
            is_usable = self.is_precise or self._fits_single_precision()
            if is_usable and self._factor_regular():
                return
            better = source.recentred(self.basis, *self._moments) if is_usable else None
            if attempt == 1 or (better is None and self.is_precise):
                break
            self.basis = better or self.basis
            self.is_precise |= better is None or attempt == 2
        self._factor_singular()

    def _fits_single_precision(self) -> bool:
        """Whether the sums neither overflowed nor underflowed."""
        diagonal = self._hessian.diagonal()
        lowest, highest = self.source.rows.ranges
        is_tiny = self.problem.family.split(diagonal)[0].min(axis=1) < 1e-25
        return bool(np.isfinite(diagonal.sum())) and not (is_tiny & (lowest < highest)).any()

    def _scale(self) -> None:
        """Set `_matrix`: the Hessian with the penalty and any damping, scaled to have ones on its diagonal."""
        problem = self.problem
        family = problem.family
        centre, column_scale = self.basis
        matrix = self._hessian.copy()
        own, mean, variance = family.column_moments(matrix, self.basis, problem.fit_intercept)
        self._moments = mean, variance
        self.centre = centre[:, None]
        self.means = self.centre + mean / column_scale[:, None]
        scale = problem.parameter_scale(self.basis)
        ridge = problem.penalty.l2 * scale * scale
        self.is_damped = False
        ridge += self._damping(scale, own + ridge, mean, variance)
        hessians.add_ridge(matrix, ridge, family.k, problem.zero_sum)
        factors = np.empty(problem.size)
        hessians.equalise(matrix, scale, factors)
        if family.k > 1:
            hessians.fix_gauge(matrix, factors, problem.shiftable)
        self._matrix = matrix
        self.stretch = scale * factors
        if self.kind is Kind.SAMPLE_MATRIX and problem.penalty.smooth:
            # Noise makes the inverse of a sample's matrix too large, by about this share.
            self.stretch *= 1 - min(problem.size / self.source.rows.n_rows, 0.1)

    def _factor_regular(self) -> bool:
        self._scale()
        matrix = self._matrix if self.is_precise else self._matrix.astype(np.float32)
        noise = np.full(len(matrix), _SAFE_CURVATURE[self.is_precise])
        root = whiten_regular(matrix, noise, n_threads=self.problem.rows.n_threads)
        if root is not None:
            self._root = root.astype(np.float64, copy=False)
            self._null_space = None
        return root is not None

    def _factor_singular(self) -> None:
        """Leave aliased directions alone, which gives the shortest of the equally good steps."""
        problem = self.problem
        self.is_singular = True
        root, kept = whiten(self._matrix, relative_noise(problem), problem.rows.n_threads)
        flat = root[~kept] / np.linalg.norm(root[~kept], axis=1, keepdims=True)
        # A real gradient along a flat direction means that the sample missed its rows, or that they are so badly
        # fitted that their curvature is lost. It gets the curvature at which its step could gain the whole objective.
        pull = np.abs(flat @ problem.centred(self.point.gradient, self.centre, self.stretch))
        noise = np.abs(flat) @ (self._gradient_noise() * self.stretch)
        if self.kind is Kind.MATRIX:
            noise += 10 * math.sqrt(NO_CURVATURE * self.point.value)
        is_pulled = pull > noise
        self.is_damped |= bool(is_pulled.any())
        root[~kept] = flat * (is_pulled / np.sqrt(pull * pull / self.point.value + NO_CURVATURE))[:, None]
        self._root = np.asfortranarray(root)
        self._null_space = np.linalg.qr(flat[~is_pulled].T)[0]

    def _without_aliases(self, vector: np.ndarray) -> np.ndarray:
        return vector if self._null_space is None else vector - self._null_space @ (vector @ self._null_space)

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        return blas.dtrmv(self._root, self._without_aliases(gradient), lower=True)

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        return self._without_aliases(blas.dtrmv(self._root, whitened, lower=True, trans=1))

    def hessian_product(self, point: Point, secants: Secants) -> Product:
        return secants.product(self.problem.size)

    def is_exact_at(self, point: Point) -> bool:
        return self.kind is Kind.MATRIX and point is self.point

    def trust(self, point: Point, step: Step, progress: Progress, plan: Plan) -> Trust:
        if self.is_damped:
            return Trust.DAMPED
        if self._is_outdated(point, step, progress, plan):
            return Trust.OUTDATED
        is_sound = self.kind is Kind.MATRIX or self._sample_is_enough(point, step, progress, plan.settings.tol)
        return Trust.SOUND if is_sound else Trust.SAMPLED

    def _is_outdated(self, point: Point, step: Step, progress: Progress, plan: Plan) -> bool:
        """Whether some row may have lost much of the curvature that it had when the matrix was formed."""
        source = self.source
        travelled = point.theta - self.point.theta
        if point is self.point:
            return False
        if progress.n_drifts:
            return True  # a drifting row loses its curvature at every step, and the secants would hide its next move
        if source.move_bound(travelled) <= STALE_MOVE:
            return False
        # Two or three products with the source's Hessian can check the step, if they cost less than forming it.
        products = 2.5 * source.rows.n_rows / self.problem.rows.n_rows
        if plan.passes_for(self.kind) > max(products, 0.3) and source.penalty.smooth and not source.may_separate:
            checked = conjugate_step(self, source, point, accuracy=0.2)
            if checked.squared_norm > _MOST_EXCESS * step.squared_norm:
                return True
            return self._may_hide_outliers(progress) and self._has_lost_a_column(point)
        return progress.distance > COSTS.far or source.moves(self.point.theta, travelled).largest > STALE_MOVE

    def _may_hide_outliers(self, progress: Progress) -> bool:
        """A few outliers leave their column's variance small beside its range. Many take many steps to leave."""
        rows = self.source.rows
        is_level = ~rows.is_dense & (rows.ranges.lowest == 0) & (rows.ranges.highest == 1)
        has_long_tail = (self._moments[1][~is_level] < _LEAST_PLAIN_VARIANCE).any()
        return bool(has_long_tail) or progress.n_iterations >= COSTS.slow or self.kind is not Kind.MATRIX

    def _has_lost_a_column(self, point: Point) -> bool:
        """An outlier on its way out of sight takes its columns' curvature along. A few products do not notice."""
        split = self.problem.family.split
        ridge = split(self.problem.penalty.l2)[0] * np.square(self.basis.scale)[:, None]
        then = split(self._hessian.diagonal())[0]
        now = self.source.rows.diagonal(point.theta, self.basis).squares
        return bool((then + ridge > _MOST_EXCESS * (now + ridge)).any())

    def _sample_is_enough(self, point: Point, step: Step, progress: Progress, tol: float) -> bool:
        """Whether a sample's error in the curvature leaves the step good.

        Where it understates the curvature, steps overshoot, which the rate shows: what the next step leaves undone
        must be a small part of a standard error. It overstates a direction only where few of its rows hold that
        direction's curvature, and by at most the number of rows that each stands for. The true step then moves those
        rows further by at most that factor.
        """
        slack = max(1, tol / DEFAULT_TOL)
        undone = progress.rate * math.sqrt(step.squared_norm / self.problem.mean_weight)
        if undone > 0.02 * slack:
            return False
        rows = self.source.rows
        limit = slack * LARGEST_MOVE
        if self.source.move_bound(step.direction) * rows.inflation <= limit:
            return True
        return rows.inflated_move(point.theta, step.direction) <= limit

    def flat_direction(self) -> np.ndarray:
        scale = self.problem.parameter_scale(self.basis)
        mixture = np.cos(np.arange(len(scale)))  # any numbers without a pattern
        direction = scale * (self.stretch == 0) * mixture
        if self._null_space is not None and self._null_space.size:
            aliased = self._null_space @ mixture[: self._null_space.shape[1]] * self.stretch
            direction += aliased / (np.abs(aliased / np.where(scale > 0, scale, 1)).max() or 1)
        return self.problem.uncentred(direction, self.centre)

    def reused_for(self, problem: Problem) -> "DenseCurvature | None":
        if problem.penalty.smooth != self.problem.penalty.smooth or self.is_damped or self.is_singular:
            return None
        reused = copy.copy(self)
        ScaledCurvature.__init__(reused, problem, self.point)
        if problem.penalty is self.problem.penalty:
            reused.kind = Kind.SAMPLE_MATRIX  # it comes from a rounded copy of the rows
            return reused
        for name in "_unit", "_scaled_penalty":
            vars(reused).pop(name, None)
        reused.point = problem.repenalised(self.point, self.problem.penalty)
        reused.source = problem if self.kind is Kind.MATRIX else problem.on(self.source.rows)
        return reused if reused._factor_regular() else None

    def is_blind_to(self, rounding: np.ndarray) -> bool:
        added_variance = (rounding * self.basis.scale) ** 2 / 12
        return not self.is_precise and bool((added_variance < 0.1 * _SAFE_CURVATURE[False] * self._moments[1].T).all())


class ProximalDense(ProximalCurvature, DenseCurvature):
    """Coordinate descent needs no factor. One is still tried, since that shows whether the precision is enough."""

    def _factor_singular(self) -> None:
        self.is_singular = self.problem.family.k == 1  # with more classes, their common shift is always flat

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        return gradient

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        return whitened

    def _minimize_model(
        self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty, secants: Secants
    ) -> tuple[np.ndarray, float]:
        matrix = self._matrix
        if secants.pairs:
            added, removed = secants.correction(matrix.dot, len(start))
            matrix = matrix + np.vstack([added, removed]).T @ np.vstack([added, -removed])
        end = minimize_quadratic(matrix, gradient, start, penalty)
        # Rounding can leave a singular matrix with a direction in which the model falls for ever.
        if (end - start) @ matrix @ (end - start) < -self.point.value:
            self.is_damped = True
            matrix = matrix + _SAFE_CURVATURE[True] * np.eye(len(matrix))
            end = minimize_quadratic(matrix, gradient, start, penalty)
        return end, abs(float((end - start) @ matrix @ (end - start)))
