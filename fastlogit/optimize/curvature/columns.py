"""The Hessian of sparse columns, held as the weighted columns themselves, for L1 and bounds."""

import builtins as B

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.kernels import descent
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.bfgs import Secants
from fastlogit.optimize.curvature.diagonal import DiagonalCurvature
from fastlogit.optimize.curvature.scaled import ProximalCurvature
from fastlogit.optimize.plan import Kind


class SparseColumns(ProximalCurvature, DiagonalCurvature):
    """Coordinate descent on these minimises the model, as in Yuan, Ho and Lin, "An improved GLMNET", 2012.

    Columns are centred without filling them in. Rows with very little curvature count only on the diagonal.
    """

    kind = Kind.COLUMNS

    def __init__(self, problem: Problem, point: Point, basis: Basis) -> None:
        super().__init__(problem, point, basis)
        columns = problem.rows.compressed_columns
        curvatures = problem.rows.row_curvatures(point.theta)
        typical = curvatures @ curvatures / max(curvatures.sum(), 1e-300)
        roots = np.sqrt(curvatures * (curvatures > B.NEG * typical))
        self._columns = (
            np.zeros(problem.n_coef + 1, np.int64),
            np.empty(columns.nnz + 1, np.int32),
            np.empty(columns.nnz + 1),
        )
        moments = np.empty((2, problem.n_coef))
        stretch = self.stretch[: problem.n_coef]
        descent.weigh_columns(
            columns.indptr.astype(np.int64), columns.indices, columns.data, roots, stretch, *self._columns, moments
        )
        self._shares = moments[0] * (problem.fit_intercept / (np.linalg.norm(roots) or 1))
        self._rest = np.maximum(1 - moments[1] + self._shares**2, 0)

    def _minimize_model(
        self, gradient: np.ndarray, start: np.ndarray, penalty: Penalty, secants: Secants
    ) -> tuple[np.ndarray, float]:
        n_coef = self.problem.n_coef
        end = start.copy()
        end[n_coef:] -= gradient[n_coef:]  # centring has freed the intercepts from the columns
        moves = np.zeros(self.problem.rows.n_rows + 1)
        arguments = *self._columns, self._shares, self._rest, gradient, start, *penalty[1:], end, moves
        random = np.random.default_rng(0)
        order = random.permutation(n_coef)
        first = descent.sweep_columns(order, *arguments)
        for number in range(B.MS):
            # Most coefficients that rest at zero stay there, so most sweeps leave them out.
            in_use = order if number % 4 == 3 else order[end[order] != 0]
            if descent.sweep_columns(random.permutation(in_use), *arguments) <= B.ACC * first:
                break
        B.SW += number + 2
        change = end - start
        own = self._rest @ np.square(change[:n_coef]) + change[n_coef:] @ change[n_coef:]
        return end, abs(float(moves[:-1] @ moves[:-1] - moves[-1] ** 2 + own))
