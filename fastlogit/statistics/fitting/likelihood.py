"""The loss of some rows as a function of some of the engine's parameters, with its exact curvature."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.binomial import BinomialTerms
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.penalty import Penalty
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
_SMALL_COST = 1e6  # rough nanoseconds for a Hessian. Below it, six of them cost less than the engine's search


def is_small(rows: Rows) -> bool:
    """Whether a read costs so little that the Python around it matters."""
    return not rows.is_sharded and rows.hessian_cost < _SMALL_COST


class Derivatives(NamedTuple):
    loss: float
    gradient: np.ndarray
    matrix: np.ndarray  # the Hessian in some basis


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
    kept: np.ndarray  # the other free ones, one for each column of `root`

    @property
    def log_determinant(self) -> float:
        """Of the raw Hessian. The root is triangular, but for multiples of other rows in those of the intercepts."""
        return -2 * float(np.log(self.root[self.kept, np.arange(len(self.kept))]).sum())


def has_two_informations(family: Family) -> bool:
    """Whether standard errors rest on an expected information that is not the Hessian."""
    return family.name == "binomial" and family.link != "logit"


def free_classes(family: Family) -> slice:
    """Which of a column's coefficients are estimated. A multinomial model's reference class stays at zero."""
    return slice(1 if family.k > 1 else 0, None)


def parameters_of(family: Family, n_columns: int, columns: np.ndarray, intercept: bool) -> np.ndarray:
    """The places in theta that these columns estimate, intercepts first."""
    coef, intercepts = family.split(np.arange(n_columns * family.k + family.n_intercepts))
    free = free_classes(family)
    return np.concatenate([intercepts[free] if intercept else intercepts[:0], coef[columns, free].ravel()])


def _by_column(family: Family, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of shape (columns, k * directions) and (intercepts, directions)."""
    coef, intercepts = directions[: -family.n_intercepts], directions[-family.n_intercepts :]
    return coef.reshape(len(coef) // family.k, family.k * directions.shape[1]), intercepts


def to_raw(family: Family, basis: Basis, directions: np.ndarray) -> np.ndarray:
    """Parameters for the columns in `basis`, one set in each column of `directions`, as raw parameters."""
    coef, intercepts = _by_column(family, raw := directions.copy())
    coef *= basis.scale[:, None]
    intercepts -= family.intercept_sign * (basis.centre @ coef).reshape(family.k, -1)
    return raw


def to_basis(family: Family, basis: Basis, directions: np.ndarray) -> np.ndarray:
    coef, intercepts = _by_column(family, scaled := directions.copy())
    intercepts += family.intercept_sign * (basis.centre @ coef).reshape(family.k, -1)
    coef /= basis.scale[:, None]
    return scaled


def _differentiator(shard: MemoryRows, basis: Basis, expected: bool) -> Callable[[np.ndarray], Derivatives]:
    """A function of theta that reads the rows once."""
    terms = shard.terms(for_gram=True)
    if expected and isinstance(terms, BinomialTerms):
        terms.curvature = terms.information()
    loss_and_gradient, hessian = shard.add_gradient(terms), terms.hessian(shard.design, basis, True)

    def differentiate(theta: np.ndarray) -> Derivatives:
        shard.run(terms.program, theta)
        return Derivatives(*loss_and_gradient(), hessian())

    return differentiate


def shard_derivatives(theta: np.ndarray, basis: Basis, expected: bool, shard: MemoryRows) -> Derivatives:
    return _differentiator(shard, basis, expected)(theta)


def _without_offset(theta: np.ndarray, basis: Basis, shard: MemoryRows) -> Derivatives:
    response = shard.response._replace(offset=None)
    rows = MemoryRows(shard.design, shard.family, response, shard.n_threads, shard.meter)
    return shard_derivatives(theta, basis, True, rows)


class Likelihood:
    """Only the parameters in `free` vary, intercepts first. Of two that depend on each other, the earlier is kept."""

    def __init__(self, rows: Rows, free: np.ndarray, centre: np.ndarray | None = None) -> None:
        self.rows, self.family, self.free = rows, rows.family, free
        n_coef = rows.n_columns * self.family.k
        self.size = n_coef + self.family.n_intercepts
        self.problem = Problem(rows, Penalty(np.zeros(self.size)), fit_intercept=bool(len(free) and free[0] >= n_coef))
        self.basis = self.problem.basis_about(np.zeros(rows.n_columns) if centre is None else centre)
        self._differentiators: dict[bool, Callable[[np.ndarray], Derivatives]] = {}  # in `basis`, by `expected`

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

    def derivatives(self, theta: np.ndarray, expected: bool = False) -> Derivatives:
        """With `expected`, a binomial model's expected information takes the Hessian's place."""
        if not (is_small(self.rows) and isinstance(self.rows, MemoryRows)):  # a kept program would hold much memory
            return Derivatives(*self.rows.total(functools.partial(shard_derivatives, theta, self.basis, expected)))
        if expected not in self._differentiators:
            self._differentiators[expected] = _differentiator(self.rows, self.basis, expected)
        return self._differentiators[expected](theta)

    def measure(self, theta: np.ndarray, expected: bool = False, known: Derivatives | None = None) -> Curvature:
        """Factor the `derivatives`, which may be `known` already."""
        found = self._factor(known or self.derivatives(theta, expected), self.basis)
        inflation = np.einsum("ij,ij,ii->i", found.scaled_root, found.scaled_root, found.matrix)
        if (len(found.lost) or inflation.max() > _WELL_CONDITIONED) and self._recentre(theta):
            return self._factor(self.derivatives(theta, expected), self.basis)
        return found

    def measure_design(self) -> Curvature:
        """The curvature where every class is equally likely in every row, which only aliasing can take away."""
        theta = np.zeros(self.size)
        self.family.split(theta)[1][:] = self.family.null_intercepts(np.ones(self.family.n_classes))
        sums = self.rows.total(functools.partial(_without_offset, theta, self.basis))
        return self._factor(Derivatives(*sums), self.basis, _ALIASING_MARGIN)

    def nearly_flat(self, here: Curvature) -> np.ndarray:
        """As `here.flat`, with directions whose curvature is merely faint. It reads no rows."""
        known = Derivatives(here.loss, here.gradient, here.matrix)
        return self._factor(known, here.basis, _ALIASING_MARGIN, _FAINT_CURVATURE).flat

    def _recentre(self, theta: np.ndarray) -> bool:
        """Centre the columns where their curvature lies, if that is far from where they are centred."""
        if not self.problem.can_centre.any():
            return False
        total, linear, squares, _ = self.rows.diagonal(theta, self.basis)
        mean, mean_square = (sums.sum(axis=1) / max(total.sum(), 1e-300) for sums in (linear, squares))
        far = self.problem.can_centre & (mean * mean > 0.9 * mean_square)
        before, self.basis = self.basis, self.problem.basis_about(self.basis.centre + far * mean / self.basis.scale)
        self._differentiators.clear()
        return not np.array_equal(before.centre, self.basis.centre)

    def _noise(self, diagonal: np.ndarray, basis: Basis) -> np.ndarray:
        """How much of each parameter's curvature could be rounding error, in the sums or in the data."""
        noise = _DENSE_NOISE * diagonal
        columns, total = self.family.split(noise)[0], float(diagonal[-self.family.n_intercepts :].max())
        columns[~self.rows.is_dense] *= _SPARSE_NOISE / _DENSE_NOISE
        last_bits = 4 * _EPSILON * np.abs(basis.centre * basis.scale)[:, None]
        # Gradients are centred only after they are summed, and Newton cannot follow a curvature below their error.
        columns += last_bits * (total * last_bits + 16 * np.sqrt(total * self.problem.mean_weight))
        return noise

    def _factor(self, sums: Derivatives, basis: Basis, margin: float = 1, floor: float = _NO_CURVATURE) -> Curvature:
        (loss, gradient, matrix), free = sums, self.free
        noise = margin * self._noise(matrix.diagonal(), basis) + floor * self.problem.mean_weight
        whitened, kept = whiten(matrix[free[:, None], free], noise[free])
        scaled = np.zeros((self.size, len(free)))
        scaled[free] = whitened.T
        raw, lost = to_raw(self.family, basis, scaled), ~kept
        roots = scaled.compress(kept, axis=1), raw.compress(kept, axis=1), raw.compress(lost, axis=1)
        return Curvature(float(loss), gradient, basis, matrix, *roots, free[lost], free[kept])


def against_reference(family: Family, theta: np.ndarray) -> np.ndarray:
    """The engine's multinomial parameters sum to zero over the classes. Make the first class's zero instead."""
    if family.k == 1:
        return theta
    by_class = theta.reshape(-1, family.k)
    return (by_class - by_class[:, :1]).ravel()
