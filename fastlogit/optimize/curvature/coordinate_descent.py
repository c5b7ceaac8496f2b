"""Minimise a quadratic with L1 and bounds, whose matrix is X' diag(weights) X for sparse columns.

A visit to a coordinate costs only as much as its column has entries (Yuan, Ho and Lin, "An improved GLMNET for
L1-regularized logistic regression", 2012). Two things slow such a descent down:

- Rare columns that share a row are nearly aliased. They are also the cheapest, so they get most of the visits, and
  every few sweeps the slowest are solved for together, as a small matrix.
- Whole factors, or columns that are not centred, trade one effect between them. Conjugate gradients are good at
  that, so a descent that goes on for long takes turns with them.
"""

import numpy as np
import scipy.sparse

from fastlogit.kernels import coordinates
from fastlogit.kernels.coordinates import CREDIT, LAST_STEP, POSITION, RATE, ROUNDS, SLOPE
from fastlogit.objective.penalty import Penalty
from fastlogit.optimize.conjugate import minimize_in_box
from fastlogit.optimize.curvature.quadratic import minimize_quadratic

_VISIT_COST = 10.0  # beyond the column's entries
_FEWEST_VISITS = 0.1  # a sweep. The others, which cost half a visit to every coordinate, go by priority
_MEMORY = 0.6  # a coordinate's gain is small just after a visit, so its share fades only by this factor a sweep
_MOST_SWEEPS = 200
_SWEEPS_PER_BLOCK = 4
_BLOCK_SIZE = 100
_SWEEPS_PER_TURN = 32
_TURN_ACCURACY = 0.1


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
        self._spare_moves = np.zeros(len(weights) + 1)
        self._table = table
        self._work = 0.0

    def run(self, accuracy: float) -> float:
        """Sweep until the steps have shrunk by `accuracy`. Return the work done, in passes."""
        table = self._table
        costs = self._costs
        table[RATE] = 1 / ROUNDS
        table[CREDIT] = np.arange(len(costs)) % ROUNDS / ROUNDS
        shares = np.zeros(len(costs))
        enough = 0.0
        for n_sweeps in range(1, _MOST_SWEEPS):
            coordinates.sweep(*self._entries(slice(None)), self._moves, table)
            self._work += ROUNDS * (table[RATE] @ costs)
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
            if n_sweeps % _SWEEPS_PER_TURN == 0:
                self._solve_free(most_steps=4 * n_sweeps)
        return self._work / max(self._columns.nnz, 1)

    def squared_norm(self) -> float:
        """The rows' part of d' H d, for the step so far."""
        moves = self._moves[:-1]
        return max(moves @ (moves / np.maximum(self._weights, 1e-300)) - self._moves[-1] ** 2, 0.0)

    def _entries(self, chosen: np.ndarray | slice) -> tuple[np.ndarray, ...]:
        return self._firsts[chosen], self._ends[chosen], self._columns.indices, self._columns.data, self._weights

    def _slopes(self, entries: tuple[np.ndarray, ...], moves: np.ndarray, table: np.ndarray) -> np.ndarray:
        slopes = np.empty(table.shape[1])
        coordinates.slopes(*entries, moves, table, slopes)
        return slopes

    def _move_to(self, chosen: np.ndarray, end: np.ndarray) -> None:
        table = self._table.take(chosen, axis=1)
        coordinates.move(*self._entries(chosen), self._moves, table, end - table[POSITION])
        self._table[POSITION, chosen] = end

    def _solve_block(self, priorities: np.ndarray) -> None:
        """Exactly, for as many of the slowest coordinates as have products that cost no more than a sweep."""
        chosen = np.argsort(-priorities)[:_BLOCK_SIZE]
        chosen = chosen[np.cumsum(self._costs[chosen]) * np.arange(len(chosen)) <= 2 * self._costs.sum()]
        chosen = chosen[np.argsort(self._costs[chosen], kind="stable")]
        entries = self._entries(chosen)
        table = self._table.take(chosen, axis=1)
        matrix = np.empty((len(chosen), len(chosen)))
        coordinates.block(*entries, self._spare_moves, table, matrix)
        slopes = self._slopes(entries, self._moves, table)
        self._move_to(chosen, minimize_quadratic(matrix, slopes, table[POSITION], _penalty(table)))

    def _solve_free(self, most_steps: int) -> None:
        """By conjugate gradients, for the coordinates that are at neither a zero nor a bound."""
        chosen = np.flatnonzero(_penalty(self._table).is_free(self._table[POSITION]))
        entries = self._entries(chosen)
        table = self._table.take(chosen, axis=1)
        start = table[POSITION].copy()
        slopes = self._slopes(entries, self._moves, table)
        l1_slopes, lower, upper = _penalty(table).orthant(start, slopes)
        table[SLOPE] = 0

        def product(direction: np.ndarray) -> np.ndarray:
            self._work += self._costs[chosen].sum()
            table[POSITION] = direction
            coordinates.move(*entries, self._spare_moves, table, direction)
            change = self._slopes(entries, self._spare_moves, table)
            self._spare_moves[:] = 0
            return change

        step, _, _ = minimize_in_box(
            product, slopes + l1_slopes, lower - start, upper - start, _TURN_ACCURACY, most_steps
        )
        self._move_to(chosen, np.clip(start + step, lower, upper))


def _penalty(table: np.ndarray) -> Penalty:
    return Penalty(*table[[coordinates.RIDGE, coordinates.L1, coordinates.LOWER, coordinates.UPPER]])
