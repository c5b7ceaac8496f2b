"""The exact Hessian of a loss with no penalty, as inference needs it: undamped, and factored in order."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastlogit.data.design import Basis
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.costs import Kind
from fastlogit.optimize.curvature.base import Curvature, Step
from fastlogit.optimize.curvature.whitening import relative_noise, whiten
from fastlogit.optimize.plan import Plan
from fastlogit.optimize.records import Progress
from fastlogit.optimize.stopping import Trust

_EPSILON = np.finfo(np.float64).eps
_VANISHED = 1e-30  # curvature, in units of a row's weight
_WELL_CONDITIONED = 1e3  # a variance inflation factor


class Information(NamedTuple):
    """A factored Hessian. Arrays have a row for each parameter, with zeros where it is held.

    Parameters are taken in the order of `Problem.free`. Of two that depend on each other, the earlier is kept.
    """

    basis: Basis
    matrix: np.ndarray  # the Hessian in `basis`
    scaled_root: np.ndarray  # S, with S' matrix S = I
    root: np.ndarray  # the same for the raw columns, so that `root @ root.T` is the inverse Hessian
    flat: np.ndarray  # for each of `lost`, a raw direction that has no curvature
    lost: np.ndarray  # parameters whose curvature is all explained by earlier ones
    kept: np.ndarray  # the other free ones, one for each column of `root`

    @classmethod
    def of(
        cls, problem: Problem, basis: Basis, matrix: np.ndarray, margin: float = 1, floor: float = _VANISHED
    ) -> "Information":
        """A direction is flat if its curvature is under `margin` times its rounding error, plus `floor`."""
        free = problem.free
        noise = margin * _noise(problem, basis, matrix.diagonal()) + floor * problem.mean_weight
        vectors, is_kept = whiten(matrix[free[:, None], free], noise[free], problem.rows.n_threads)
        scaled = np.zeros((problem.size, len(free)))
        scaled[free] = vectors.T
        raw = problem.family.from_basis(basis, scaled)
        return cls(
            basis,
            matrix,
            scaled_root=scaled.compress(is_kept, axis=1),
            root=raw.compress(is_kept, axis=1),
            flat=raw.compress(~is_kept, axis=1),
            lost=free[~is_kept],
            kept=free[is_kept],
        )

    @classmethod
    def at(cls, problem: Problem, theta: np.ndarray, basis: Basis) -> "Information":
        """If the matrix has lost digits because its columns are far from their centres, it is formed again."""
        found = cls.of(problem, basis, problem.rows.hessian(theta, basis, precise=True))
        inflation = np.einsum("ij,ij,ii->i", found.scaled_root, found.scaled_root, found.matrix)
        if not len(found.lost) and inflation.max() <= _WELL_CONDITIONED:
            return found
        _, mean, variance = problem.family.column_moments(found.matrix.copy(), basis, problem.fit_intercept)
        if (better := problem.recentred(basis, mean, variance)) is None:
            return found
        return cls.of(problem, better, problem.rows.hessian(theta, better, precise=True))

    @property
    def log_determinant(self) -> float:
        """Of the raw Hessian. The root is triangular, but for multiples of other rows in those of the intercepts."""
        return -2 * float(np.log(self.root[self.kept, np.arange(len(self.kept))]).sum())

    def holding(self, parameters: np.ndarray) -> tuple["Information", np.ndarray]:
        """The same with a `root` that leaves some parameters alone; and the cheapest moves that change each by one."""
        axes, triangle = np.linalg.qr(self.root[parameters].T)
        along = self.root @ axes
        root = self.root - along @ axes.T
        root[parameters] = 0
        return self._replace(root=root), scipy.linalg.solve_triangular(triangle, along.T).T


def _noise(problem: Problem, basis: Basis, diagonal: np.ndarray) -> np.ndarray:
    """How much of each parameter's curvature could be rounding error, in the sums or in the data."""
    noise = relative_noise(problem) * diagonal
    total = float(diagonal[problem.n_coef :].max())
    last_bits = 4 * _EPSILON * np.abs(basis.centre * basis.scale)[:, None]
    # Gradients are centred only after they are summed, and Newton cannot follow a curvature below their error.
    problem.family.split(noise)[0][...] += last_bits * (total * last_bits + 16 * np.sqrt(total * problem.mean_weight))
    return noise


class InformationCurvature(Curvature):
    kind = Kind.INFORMATION
    memory = 30

    def __init__(self, problem: Problem, point: Point, information: Information) -> None:
        super().__init__(problem, point)
        self.information = information
        self.basis = information.basis

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        return gradient @ self.information.root

    def unwhiten(self, whitened: np.ndarray) -> np.ndarray:
        return self.information.root @ whitened

    def is_exact_at(self, point: Point) -> bool:
        return point is self.point

    def trust(self, point: Point, step: Step, progress: Progress, plan: Plan) -> Trust:
        return Trust.SOUND if point is self.point else Trust.OUTDATED
