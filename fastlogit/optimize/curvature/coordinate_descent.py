"""Minimise a quadratic with L1 and bounds, whose matrix is X' diag(weights) X for sparse columns.

A visit to a coordinate costs only as much as its column has entries (Yuan, Ho and Lin, "An improved GLMNET for
L1-regularized logistic regression", 2012). Two things slow such a descent down:

- Rare columns that share a row are nearly aliased. They are also the cheapest, so they get most of the visits, and
  every few sweeps the slowest are solved for together, as a small matrix.
- Whole factors trade one effect between them. Momentum speeds that up.
"""

import numpy as np
import scipy.sparse

from fastlogit.kernels import coordinates
from fastlogit.kernels.coordinates import CREDIT, LAST_STEP, POSITION, RATE, ROUNDS, SLOPE
from fastlogit.objective.momentum import PLAIN_SWEEPS, Momentum
from fastlogit.objective.penalty import Penalty
from fastlogit.optimize.curvature.quadratic import minimize_quadratic

_VISIT_COST = 10.0  # beyond the column's entries
_FEWEST_VISITS = 0.1  # a sweep. The others, which cost half a visit to every coordinate, go by priority
_MEMORY = 0.6  # a coordinate's gain is small just after a visit, so its share fades only by this factor a sweep
_MOST_SWEEPS = 200
_SWEEPS_PER_BLOCK = 4
_BLOCK_SIZE = 100


class CoordinateDescent:
    """Moves the `POSITION` in `table`, whose fields `kernels/coordinates.py` lists, for the `active` columns."""

    def __init__(
        self, columns: scipy.sparse.csc_array, active: np.ndarray, weights: np.ndarray, table: np.ndarray
    ) -> None:
        self._columns = columns
        self._firsts = columns.indptr[active].astype(np.int64)
        self._ends = columns.indptr[active + 1].astype(np.int64)
        self._costs = self._ends - self._firsts + _VISIT_COST
        self._weights = weights
        self._moves = np.zeros(len(weights) + 1)
        self._zeros = np.zeros(len(weights))
        self._table = table
        self._momentum = Momentum()
        self._before_push: tuple[np.ndarray, np.ndarray] | None = None  # the position, and the rows' moves
        self._last_push = np.zeros(len(active))

    def run(self, accuracy: float) -> float:
        """Sweep until the steps have shrunk by `accuracy`. Return the work done, in passes."""
        table = self._table
        costs = self._costs
        table[RATE] = 1 / ROUNDS
        table[CREDIT] = np.arange(len(costs)) % ROUNDS / ROUNDS
        shares = np.zeros(len(costs))
        work = enough = 0.0
        for n_sweeps in range(1, _MOST_SWEEPS):
            coordinates.sweep(self._firsts, self._ends, *self._rows, table)
            work += ROUNDS * (table[RATE] @ costs)
            gains = np.square(table[LAST_STEP])
            enough = enough or accuracy**2 * gains.sum()
            if not gains.sum() > enough:
                break
            shares = np.maximum(gains / gains.sum(), _MEMORY * shares)
            priorities = np.sqrt(shares / costs)
            visits = _FEWEST_VISITS + priorities * (0.5 * costs.sum() / (priorities @ costs))
            table[RATE] = np.minimum(visits / ROUNDS, 1)
            if n_sweeps % _SWEEPS_PER_BLOCK == 0:
                self._solve_block(priorities)
            if n_sweeps % 2 == 0 and n_sweeps >= PLAIN_SWEEPS:
                self._push()
        return work / max(self._columns.nnz, 1)

    def squared_norm(self) -> float:
        """The rows' part of d' H d, for the step so far."""
        moves = self._moves[:-1]
        return max(moves @ (moves / np.maximum(self._weights, 1e-300)) - self._moves[-1] ** 2, 0.0)

    @property
    def _rows(self) -> tuple[np.ndarray, ...]:
        return self._columns.indices, self._columns.data, self._weights, self._moves

    def _arguments_for(self, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
        return self._firsts[chosen], self._ends[chosen], *self._rows, self._table.take(chosen, axis=1)

    def _solve_block(self, priorities: np.ndarray) -> None:
        """Exactly, for as many of the slowest coordinates as have products that cost no more than a sweep."""
        chosen = np.argsort(-priorities)[:_BLOCK_SIZE]
        chosen = chosen[np.cumsum(self._costs[chosen]) * np.arange(len(chosen)) <= 2 * self._costs.sum()]
        chosen = chosen[np.argsort(self._costs[chosen], kind="stable")]
        *_, table = arguments = self._arguments_for(chosen)
        matrix = np.empty((len(chosen), len(chosen)))
        slopes = np.empty(len(chosen))
        coordinates.block(*arguments, self._zeros, matrix, slopes)
        end = minimize_quadratic(matrix, slopes, table[POSITION], Penalty(*table[SLOPE:POSITION]))
        coordinates.move(*arguments, end - table[POSITION])
        self._table[POSITION, chosen] = end

    def _push(self) -> None:
        """Add momentum. The rows' moves are linear in the position, so only a zero or a bound costs a visit."""
        position = self._table[POSITION]
        before, self._before_push = self._before_push, (position.copy(), self._moves.copy())
        if before is None:
            return
        share = self._momentum.share(position - before[0], self._last_push)
        self._moves += share * (self._moves - before[1])
        pushed = position + share * (position - before[0])
        end = Penalty(*self._table[SLOPE:POSITION]).clip(np.where(pushed * position > 0, pushed, 0))
        stopped = np.flatnonzero(end != pushed)
        coordinates.move(*self._arguments_for(stopped), (end - pushed)[stopped])
        self._last_push = end - position
        position[:] = end
