"""Curvature as a matrix, from a sample of the rows or from all of them."""

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from fastlogit.kernels import hessians
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature import Curvature, Step, newton_step, parameter_scale, two_loop

_EPSILON = np.finfo(np.float64).eps
# The least eigenvalue, with ones on the diagonal, at which a Cholesky factor is safe in each precision.
_SAFE_EIGENVALUE = {False: 3e-6, True: 1e-11}
_ALIASED_EIGENVALUE = 1e-14
_ATTEMPTS = 5


class MatrixCurvature(Curvature):
    """`matrix` is the Hessian in the scaled variables, which give it ones on its diagonal."""

    null_space: np.ndarray | None = None  # scaled directions that have no curvature, and are left alone
    _moments: tuple[np.ndarray, ...] | None  # each column's mean and variance in the basis, weighted by curvature
    _slack = 1.0  # lengthens the steps
    _plane: tuple[np.ndarray, np.ndarray] | None = None  # two whitened axes, and how much `adapted` lengthened each

    def __init__(self, problem: Problem, source: Problem, point: Point, precise: bool, caution: float = 1.0) -> None:
        """Start in single precision unless `precise`. If rounding would show, centre better, then use double."""
        super().__init__(problem, source, point, caution)
        self.precise = precise
        for _ in range(_ATTEMPTS):
            usable = self._measure()
            if usable and self._factor():
                return
            if not self._recentre():
                if self.precise:
                    break
                self.precise = True
        self._factor_singular()

    def _measure(self) -> bool:
        """Set the matrix and its scaling. Return False if single precision overflowed or underflowed."""
        problem, family, basis = self.problem, self.family, self.source.basis
        hessian = self.source.rows.hessian(self.point.theta, basis, self.precise)
        self.centre, self._scale, self._moments = basis.centre[:, None], basis.scale, None
        if not self.precise and not self._fits_single_precision(hessian.diagonal()):
            return False
        self._moments = mean, variance = tuple(np.empty((2, len(basis.centre), family.k)))
        scale, own, factors = parameter_scale(problem, basis.scale), np.empty(problem.size), np.empty(problem.size)
        kind = family.intercept_sign < 0, problem.fit_intercept
        hessians.column_moments(hessian, *kind, basis.centre * basis.scale, mean, variance, own)
        ridge = problem.penalty.l2 * scale * scale
        ridge += self.damping(scale, own + ridge, mean, variance)
        hessians.add_ridge(hessian, ridge, family.k, problem.zero_sum)
        hessians.equalise(hessian, scale, factors)
        if family.k > 1:
            hessians.fix_gauge(hessian, factors, problem.shiftable)
        self.matrix, self.stretch = hessian, scale * factors * self._shrinkage(problem)
        return True

    @property
    def means(self) -> np.ndarray:
        assert self._moments is not None
        return self.centre[:, 0] + self._moments[0].mean(axis=1) / self._scale

    def _shrinkage(self, problem: Problem) -> float:
        """Noise makes the inverse of a sample's matrix too large."""
        exact = self.source is problem or not problem.penalty.smooth
        return 1.0 if exact else 1 - min(problem.size / self.source.rows.n_rows, 0.1)

    def _fits_single_precision(self, diagonal: np.ndarray) -> bool:
        lowest, highest = self.source.rows.ranges
        tiny = self.family.split(diagonal)[0].min(axis=1) < 1e-25
        return bool(np.isfinite(diagonal.sum())) and not (tiny & (lowest < highest)).any()

    def _factor(self) -> bool:
        cholesky = lapack.dpotrf if self.precise else lapack.spotrf
        root, failed = cholesky(self.matrix.T, lower=True, clean=False)
        self._root = root.astype(np.float64, copy=False)
        # With a norm of 1, LAPACK's reciprocal condition number is a lower bound on the least eigenvalue.
        return not failed and lapack.dpocon(self._root, 1.0, uplo="L")[0] > _SAFE_EIGENVALUE[self.precise]

    def _recentre(self) -> bool:
        """Move the basis to the columns' weighted means, if some column lies far from its centre."""
        if self._moments is None:
            return False
        basis, (mean, variance) = self.source.basis, np.mean(self._moments, axis=2)
        far = self.source.can_centre & (mean * mean > 4 * variance)
        better = self.source.basis_about(basis.centre + far * mean / basis.scale)
        if np.array_equal(better.centre, basis.centre):
            return False
        self.source.basis = better
        return True

    def _factor_singular(self) -> None:
        """Leave aliased directions alone, which gives the shortest of the equally good steps."""
        values, vectors = _faint_directions(self.matrix)
        floor = max(_ALIASED_EIGENVALUE, 10 * _EPSILON * np.abs(self.matrix).sum(axis=1).max())
        pull = np.abs(self.centred(self.point.gradient, self.stretch) @ vectors)
        # A real gradient along a flat direction means that the sample missed its rows, or that they are so badly
        # fitted that their curvature is lost.
        noise = self.gradient_noise() * self.stretch @ np.abs(vectors)
        if self.source is self.problem:
            noise += 10 * np.sqrt(floor * self.point.value)
        flat, pulled = values < floor, pull > noise
        self.damped |= bool((flat & pulled).any())
        self.null_space = vectors[:, flat & ~pulled]
        extra = np.where(pulled, pull * pull / self.point.value + floor, 1.0)[flat]
        stiffened = self.matrix + (vectors[:, flat] * extra) @ vectors[:, flat].T
        for ridge in np.geomspace(0.1 * floor, 1, 8):
            stiffened[np.diag_indices_from(stiffened)] += ridge
            self._root, failed = lapack.dpotrf(stiffened.T, lower=True, clean=False)
            if not failed:
                break
            self.damped |= ridge > floor

    def _without_aliases(self, vector: np.ndarray) -> np.ndarray:
        return vector if self.null_space is None else vector - self.null_space @ (vector @ self.null_space)

    def _whiten_scaled(self, gradient: np.ndarray) -> np.ndarray:
        return self._adapt(blas.dtrsv(self._root, self._without_aliases(gradient), lower=True))

    def _unwhiten_scaled(self, whitened: np.ndarray) -> np.ndarray:
        return self._without_aliases(blas.dtrsv(self._root, self._adapt(whitened), lower=True, trans=1))

    def learn(self, old: Point, new: Point) -> None:
        if self._keep_secant(new.theta - old.theta, new.gradient - old.gradient, new.value):
            # An old matrix tends to be too stiff. But one direction that a sample missed must not shrink the others.
            self._slack = max(1.0, self._inverse_curvature(old, new, self.secants[-1][2]))

    def step(self, point: Point) -> Step:
        if not self.secants:
            whitened = self.whitened_gradient(point)
            return newton_step(point, -self.unwhiten(whitened), float(whitened @ whitened))
        uphill = two_loop(point.gradient, self.secants, lambda vector: self.unwhiten(self._slack * self.whiten(vector)))
        return newton_step(point, -uphill, abs(float(point.gradient @ uphill)))

    def adapted(self, problem: Problem, point: Point) -> "MatrixCurvature | None":
        """This sample's matrix for `problem`, brought to a new point by two products instead of hundreds.

        A row's curvature depends on its predictor alone. So if columns are bell-shaped, the Hessian changes only
        in overall size, and in the plane of the coefficients and the intercept.
        """
        if self.null_space is not None or np.count_nonzero(self.stretch == 0) > len(problem.idle_columns):
            return None  # the sample has missed some direction
        plane = np.zeros((2, len(point.theta)))
        np.divide(point.theta[:-1], self.stretch[:-1], out=plane[0, :-1], where=self.stretch[:-1] > 0)
        plane[1, -1] = 1
        steps = (self.uncentred(direction * self.stretch) for direction in plane)
        actual = (
            np.array([self.centred(self.source.hessp(point.theta, step), self.stretch) for step in steps]) @ plane.T
        )
        axes, triangle = np.linalg.qr(
            np.transpose([blas.dtrmv(self._root, each, lower=True, trans=1) for each in plane])
        )
        if not (np.isfinite(actual).all() and triangle.diagonal().all()):
            return None
        size, inverse = actual[1, 1] / self.matrix[-1, -1], np.linalg.inv(triangle)
        values, vectors = np.linalg.eigh(inverse.T @ actual @ inverse)
        if not values[0] > 1e-6 * size > 0:
            return None
        self._whitened.clear()
        self._plane = (axes @ vectors).T, np.sqrt(size / values) - 1
        self.problem, self.stretch = problem, self.stretch * (self._shrinkage(problem) / np.sqrt(size))
        return self

    def _adapt(self, whitened: np.ndarray) -> np.ndarray:
        if self._plane is None:
            return whitened
        axes, gains = self._plane
        return whitened + (gains * (axes @ whitened)) @ axes

    def is_blind_to(self, step: np.ndarray) -> bool:
        """Whether rounding the columns to these steps adds far less curvature than any direction has."""
        if self.precise or self._moments is None:
            return False
        noise = (step * self._scale) ** 2 / 12
        return bool((noise < 0.1 * _SAFE_EIGENVALUE[False] * self._moments[1][:, 0]).all())

    def flat_direction(self) -> np.ndarray | None:
        """A mixture of all the directions in theta that have no curvature."""
        scale = parameter_scale(self.problem, self.source.basis.scale)
        step = scale * (self.stretch == 0)
        if self.null_space is None and not step.any():
            return None
        mixture = np.cos(np.arange(len(step)))
        step *= mixture
        if self.null_space is not None and self.null_space.size:
            aliased = self.null_space @ mixture[: self.null_space.shape[1]] * self.stretch
            step += aliased / (np.abs(aliased / np.where(scale > 0, scale, 1)).max() or 1)
        return self.uncentred(step)


def _faint_directions(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenpairs near zero. A pivoted Cholesky factor finds their span at a tenth of the cost of all of them."""
    root, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=1e-7, lower=True)
    span = np.zeros((len(matrix), len(matrix) - rank))
    if rank == len(matrix):
        return np.empty(0), span
    span[pivots[:rank] - 1] = -scipy.linalg.solve_triangular(
        root[:rank, :rank], root[rank:, :rank].T, trans="T", lower=True
    )
    span[pivots[rank:] - 1] = np.eye(len(matrix) - rank)
    span = np.linalg.qr(span)[0]
    values, mixtures = np.linalg.eigh(span.T @ matrix @ span)
    return values, span @ mixtures
