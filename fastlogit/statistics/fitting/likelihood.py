"""The loss of some rows as a function of some of the engine's parameters, with its exact curvature."""

import functools
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.kernels import vectors
from fastlogit.objective.binomial import BinomialTerms
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.rows import Rows
from fastlogit.statistics.fitting.whitening import whiten

LOSS_NOISE = 1e-11  # relative to the loss
_EPSILON = np.finfo(np.float64).eps
# The share of a column's curvature that may be rounding error. Sparse columns are summed in longer runs.
_DENSE_NOISE, _SPARSE_NOISE = 2e-14, 3e-13
_ALIASING_MARGIN = 10  # so that a column near the limit is called aliased, and never separated
_NO_CURVATURE, _FAINT_CURVATURE = 1e-30, 1e-11  # in units of a row's weight
_WELL_CONDITIONED = 1e3


class Curvature(NamedTuple):
    """The loss near a point. Arrays have a row for each of the engine's parameters, and zeros where it is held."""

    loss: float
    gradient: np.ndarray
    basis: Basis
    matrix: np.ndarray  # the Hessian in `basis`
    scaled_root: np.ndarray  # S, with S' matrix S = I
    root: np.ndarray  # the same for the raw columns, so that `root @ root.T` is the inverse Hessian
    flat: np.ndarray  # for each of `lost`, a raw direction that has no curvature
    lost: np.ndarray  # parameters whose curvature is all explained by earlier ones
    log_determinant: float


def parameters_of(family: Family, n_columns: int, columns: np.ndarray, intercept: bool) -> np.ndarray:
    """The places in theta that these columns estimate, intercepts first. The reference class stays at zero."""
    coef, intercepts = family.split(np.arange(n_columns * family.k + family.n_intercepts))
    first = int(family.k > 1)
    return np.append(intercepts[first:] if intercept else intercepts[:0], coef[columns, first:])


def _by_column(family: Family, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of shape (columns, k, directions) and (intercepts, directions)."""
    coef, intercepts = directions[: -family.n_intercepts], directions[-family.n_intercepts :]
    return coef.reshape(len(coef) // family.k, family.k, directions.shape[1]), intercepts


def to_raw(family: Family, basis: Basis, directions: np.ndarray) -> np.ndarray:
    """Parameters for the columns in `basis`, one set in each column of `directions`, as raw parameters."""
    coef, intercepts = _by_column(family, raw := directions.copy())
    coef *= basis.scale[:, None, None]
    intercepts -= family.intercept_sign * np.tensordot(basis.centre, coef, 1)
    return raw


def to_basis(family: Family, basis: Basis, directions: np.ndarray) -> np.ndarray:
    coef, intercepts = _by_column(family, scaled := directions.copy())
    intercepts += family.intercept_sign * np.tensordot(basis.centre, coef, 1)
    coef /= basis.scale[:, None, None]
    return scaled


def _derivatives(theta: np.ndarray, basis: Basis, expected: bool, shard: MemoryRows) -> list[np.ndarray]:
    """The loss, its gradient and its Hessian, from one read."""
    terms = shard.terms(for_gram=True)
    program, loss = terms.program, terms.program.sums()
    program.add(vectors.add_rows, terms.loss, 1, loss)
    if expected and isinstance(terms, BinomialTerms):
        terms.curvature = terms.information()
    intercepts, columns = terms.intercept_gradient(), shard.design.accumulate(program, terms.slope, shard.family.k)
    hessian = terms.hessian(shard.design, basis, True)
    shard.run(program, theta)
    return [program[loss].copy(), np.append(columns(), program[intercepts]), hessian()]


def _plain_derivatives(theta: np.ndarray, basis: Basis, expected: bool, shard: MemoryRows) -> list[np.ndarray]:
    without_offset = shard.response._replace(offset=None)
    rows = MemoryRows(shard.design, shard.family, without_offset, shard.n_threads, shard.meter)
    return _derivatives(theta, basis, expected, rows)


class Likelihood:
    """Only the parameters in `free` vary. Where two depend on each other, the earlier is the one that is kept."""

    def __init__(self, rows: Rows, free: np.ndarray, centre: np.ndarray | None = None) -> None:
        self.rows, self.family, self.free = rows, rows.family, free
        penalty = make_penalty(self.family, rows.n_columns, 0.0)
        self.problem = Problem(rows, penalty, fit_intercept=bool((free >= rows.n_columns * self.family.k).any()))
        self.size = self.problem.size
        self.basis = self.problem.basis_about(np.zeros(rows.n_columns) if centre is None else centre)

    def without(self, parameters: np.ndarray) -> "Likelihood":
        return Likelihood(self.rows, self.free[~np.isin(self.free, parameters)], self.basis.centre)

    def evaluate(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = self.rows.evaluate(theta)
        return loss if np.isfinite(loss + gradient.sum()) else np.inf, gradient

    def loss_noise(self, theta: np.ndarray, loss: float) -> float:
        """A rise in the loss that may be rounding error. Predictors lose digits where a column is far from zero."""
        cancelling = np.abs(self.basis.centre) @ np.abs(self.family.split(theta)[0])
        return loss * max(LOSS_NOISE, _EPSILON * float(cancelling.max()))

    def null_theta(self) -> np.ndarray:
        return against_reference(self.family, self.problem.null_theta())

    def measure(self, theta: np.ndarray, expected: bool = False) -> Curvature:
        """With `expected`, a binomial model's expected information takes the Hessian's place."""
        found = self._factor(self.rows.total(functools.partial(_derivatives, theta, self.basis, expected)), self.basis)
        inflation = np.square(found.scaled_root).sum(axis=1) * found.matrix.diagonal()
        if (len(found.lost) or inflation.max() > _WELL_CONDITIONED) and self._recentre(theta):
            sums = self.rows.total(functools.partial(_derivatives, theta, self.basis, expected))
            return self._factor(sums, self.basis)
        return found

    def measure_design(self) -> Curvature:
        """The curvature where every class is equally likely in every row, which only aliasing can take away."""
        theta = np.zeros(self.size)
        self.family.split(theta)[1][:] = self.family.null_intercepts(np.ones(self.family.n_classes))
        sums = self.rows.total(functools.partial(_plain_derivatives, theta, self.basis, True))
        return self._factor(sums, self.basis, _ALIASING_MARGIN)

    def nearly_flat(self, here: Curvature) -> np.ndarray:
        """As `here.flat`, with directions whose curvature is merely faint. It reads no rows."""
        sums = [np.array([here.loss]), here.gradient, here.matrix]
        return self._factor(sums, here.basis, _ALIASING_MARGIN, _FAINT_CURVATURE).flat

    def _recentre(self, theta: np.ndarray) -> bool:
        """Centre the columns where their curvature lies, if that is far from where they are centred."""
        if not self.problem.can_centre.any():
            return False
        total, linear, squares, _ = self.rows.diagonal(theta, self.basis)
        mean, mean_square = (sums.sum(axis=1) / max(total.sum(), 1e-300) for sums in (linear, squares))
        far = self.problem.can_centre & (mean * mean > 0.9 * mean_square)
        before, self.basis = self.basis, self.problem.basis_about(self.basis.centre + far * mean / self.basis.scale)
        return not np.array_equal(before.centre, self.basis.centre)

    def _noise(self, diagonal: np.ndarray, basis: Basis) -> np.ndarray:
        """How much of each parameter's curvature could be rounding error, in the sums or in the data."""
        noise = _DENSE_NOISE * diagonal
        (columns, _), (own, intercepts) = self.family.split(noise), self.family.split(diagonal)
        columns[~self.rows.is_dense] = _SPARSE_NOISE * own[~self.rows.is_dense]
        last_bits, total = 4 * _EPSILON * np.abs(basis.centre * basis.scale)[:, None], intercepts.max()
        # Gradients are centred only after they are summed, and Newton cannot follow a curvature below their error.
        columns += total * last_bits**2 + 16 * last_bits * np.sqrt(total * self.problem.mean_weight)
        return noise

    def _factor(
        self, sums: list[np.ndarray], basis: Basis, margin: float = 1, floor: float = _NO_CURVATURE
    ) -> Curvature:
        (loss,), gradient, matrix = sums
        free, noise = self.free, margin * self._noise(matrix.diagonal(), basis) + floor * self.problem.mean_weight
        whitened, kept = whiten(matrix[np.ix_(free, free)], noise[free])
        scaled = np.zeros((self.size, len(free)))
        scaled[free] = whitened.T
        raw = to_raw(self.family, basis, scaled)
        stretch = np.ones(self.size)
        self.family.split(stretch)[0][...] = basis.scale[:, None]
        log_determinant = -2 * float(np.log(whitened.diagonal() * stretch[free]).sum())
        parts = scaled[:, kept], raw[:, kept], raw[:, ~kept]
        return Curvature(float(loss), gradient, basis, matrix, *parts, free[~kept], log_determinant)


def against_reference(family: Family, theta: np.ndarray) -> np.ndarray:
    """The engine's multinomial parameters sum to zero over the classes. Make the first class's zero instead."""
    if family.k == 1:
        return theta
    by_class = theta.reshape(-1, family.k)
    return (by_class - by_class[:, :1]).ravel()
