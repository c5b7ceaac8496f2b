"""Weighted least squares on the dummies of several factors, none of which is ever formed.

The normal equations have a diagonal block for the first factor, so that one is eliminated exactly: its effects are
means within its groups. Conjugate gradients solve for the other factors' effects, and each of their products is one
sweep over the rows. All the columns share those sweeps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.chains import direct_solver
from fastlogit.data.dense import RowMajor, take_rows, tile_stride
from fastlogit.data.design import Design
from fastlogit.data.part import Part
from fastlogit.data.runs import Runs
from fastlogit.kernels import runs as stages
from fastlogit.kernels.program import Program, Slot, aligned_empty, by_row
from fastlogit.kernels.simd import LANES, padded

FINEST = 1e-10  # the accuracy of a projection. Rounding leaves a part of the residual that no effects can explain
_PATIENCE = 80  # sweeps, which cost about as much as trying a direct solver
_MOST_SWEEPS = 20_000
_LARGEST_START = 1e4  # the weighted squares of effects that are worth starting from, beside those of their column
_LEAST_SHARE = 1e-6  # of a level's weight that the preconditioner leaves it, however much the groups explain


class Dummies(NamedTuple):
    runs: Runs
    n_levels: int
    n_threads: int

    @property
    def n_others(self) -> int:
        """The levels of every factor but the first."""
        return self.n_levels - self.runs.n_groups

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each level's sum of a vector."""
        runs = self.runs
        totals = np.empty(self.n_levels)
        program = runs.program(0.7 * runs.n_factors)
        of_others = program.sums(self.n_others)
        program.add(stages.level_totals, *runs.block(), runs.n_groups, by_row(values), totals, of_others)
        program.run(self.n_threads)
        totals[runs.n_groups :] = program[of_others]
        return totals


class Columns(NamedTuple):
    """What is to be explained by the dummies."""

    X: np.ndarray
    scale: np.ndarray  # powers of two that bring X's columns near 1, so that their squares neither overflow nor vanish

    @property
    def width(self) -> int:
        """Of a row of effects: X's columns, then the working residual, then padding."""
        return padded(self.X.shape[1] + 1)


class Projection(NamedTuple):
    effects: np.ndarray  # shape (levels, `Columns.width`), for the scaled columns
    squares: np.ndarray  # each scaled column's weighted sum of squares
    is_solved: bool


class WeightedDummies:
    """The matrix D' W D, with a ridge that raises its diagonal from `totals`, the levels' weights, to `diagonal`."""

    def __init__(self, dummies: Dummies, weights: np.ndarray, totals: np.ndarray, diagonal: np.ndarray) -> None:
        self.dummies = dummies
        self.weights = weights
        n_groups = dummies.runs.n_groups
        self._group_inverses = _inverses(diagonal[:n_groups])
        self._totals = totals[n_groups:]
        self._ridge = (diagonal - totals)[n_groups:, None]
        # The diagonal of the Schur complement. It matters where most groups stay in one level of another factor.
        own = diagonal[n_groups:]
        self._preconditioner = _inverses(np.maximum(own - self._explained_weights(), _LEAST_SHARE * own))[:, None]

    def _explained_weights(self) -> np.ndarray:
        runs = self.dummies.runs
        n_others = self.dummies.n_others
        n_threads = self.dummies.n_threads
        if not n_others:
            return np.empty(0)
        program = runs.program(1.3 * runs.n_factors)
        out = program.sums(n_others)
        inputs = runs.n_groups, by_row(self.weights), self._group_inverses
        program.add(stages.explained_weights, *runs.block(), *inputs, program.scratch(0, extra=n_others), out)
        program.run(n_threads)
        return program[out]

    def project(
        self,
        columns: Columns,
        start: np.ndarray | None = None,
        accuracy: np.ndarray | float = FINEST,
        slope: np.ndarray | None = None,
        least_residual: float = 0.0,
    ) -> Projection:
        """The effects that best explain each column, and then `slope / weights` if a slope is given.

        Parameters
        ----------
        start
            The effects of an earlier projection of these columns.
        accuracy
            For each column, the error to allow beside its length; for the slope, beside the error at the start.
        least_residual
            The squared error in the slope's effects that is small enough in any case.
        """
        n_groups = self.dummies.runs.n_groups
        p = columns.X.shape[1]
        effects = _table(self.dummies.n_levels, columns.width)
        others = effects[n_groups:]
        others[:] = 0
        if start is not None:
            others[:, :p] = start[n_groups:, :p]
        sweep = self._sweep(others, effects, columns, slope)
        totals, squares = sweep()
        # As a column's rows lose their weight, the rounding errors of its old effects would come to swamp it.
        is_swamped = np.einsum("i,ij,ij->j", self._totals, others, others) > _LARGEST_START * squares
        if is_swamped.any():
            others[:, is_swamped] = 0
            totals, squares = sweep()
        residual = totals - self._ridge * others
        sizes = squares.copy()
        sizes[p] = np.square(residual[:, p]) @ self._preconditioner[:, 0]
        enough = np.zeros(columns.width)
        enough[: p + 1] = np.square(accuracy) * sizes[: p + 1]
        enough[p] = max(float(enough[p]), least_residual)
        n_sweeps = self._solve(others, residual, enough)
        if n_sweeps:  # the groups' effects follow from the others'
            self._sweep(others, effects, columns, slope, needs_totals=False)()
        return Projection(effects, sizes[:p], n_sweeps < _MOST_SWEEPS)

    def _solve(self, solution: np.ndarray, residual: np.ndarray, enough: np.ndarray) -> int:
        """Preconditioned conjugate gradients, in place, for each column apart. Return the number of sweeps."""
        direction = _table(*solution.shape)
        direction[:] = 0
        sweep = self._sweep(direction)
        previous = np.ones(len(enough))
        is_damped = self._ridge.any()
        solver = None
        for n_sweeps in range(_MOST_SWEEPS):
            if n_sweeps == _PATIENCE and (solver := self._direct_solver()):
                direction[:] = 0  # another preconditioner needs a fresh start
            preconditioned = solver(residual) if solver else residual * self._preconditioner
            error = np.einsum("ij,ij->j", residual, preconditioned)
            is_active = error > enough
            if not is_active.any():
                return n_sweeps
            direction *= np.divide(error, previous, out=np.zeros_like(error), where=is_active)
            direction += preconditioned
            product = np.negative(sweep()[0])
            if is_damped:
                product += self._ridge * direction
            curvature = np.einsum("ij,ij->j", direction, product)
            is_active &= curvature > 0
            enough = np.where(is_active, enough, np.inf)
            length = np.divide(error, curvature, out=np.zeros_like(error), where=is_active)
            solution += length * direction
            residual -= length * product
            previous = error
        return _MOST_SWEEPS

    def _direct_solver(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """The effects are not unique, so a little is added to the diagonal to make the matrix regular."""
        extra = self._ridge[:, 0] + np.where(self._preconditioner[:, 0] > 0, _LEAST_SHARE * self._totals, 1.0)
        return direct_solver(self.dummies.runs, self.weights, self._group_inverses, extra)

    def _sweep(
        self,
        others: np.ndarray,
        means: np.ndarray | None = None,
        columns: Columns | None = None,
        slope: np.ndarray | None = None,
        needs_totals: bool = True,
    ) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """A function that runs `kernels.runs.sweep` on what `others` then holds, and gives the totals and squares."""
        runs = self.dummies.runs
        width = others.shape[1]
        units = np.zeros((2, width))
        X = None
        p = 0
        if columns is not None:
            X = by_row(columns.X)
            p = columns.X.shape[1]
            units[0, :p] = columns.scale
            units[1, p] = 1
        program = runs.program(1.5 * runs.n_factors * width / LANES)
        totals = program.sums(others.size * needs_totals)
        squares = program.sums(width)
        weights = runs.n_groups, by_row(self.weights), self._group_inverses
        values = X, p, None if slope is None else by_row(slope), units
        out = means, totals if totals.size else None, squares, program.scratch(LANES if totals.size else 0)
        program.add(stages.sweep, *runs.block(), *weights, *values, others, width, *out)

        def run() -> tuple[np.ndarray, np.ndarray]:
            program.run(self.dummies.n_threads)
            return program[totals].reshape(-1, width), program[squares]

        return run


def _inverses(values: np.ndarray) -> np.ndarray:
    """A level with no weight keeps an effect of zero."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 1e-290)


def _table(n_rows: int, width: int) -> np.ndarray:
    """Rows are read at random, so none should straddle two cache lines."""
    return aligned_empty(n_rows * width).reshape(n_rows, width)


class Residuals(RowMajor):
    """What some `effects` leave of the columns, worked out a block at a time. The effects may be changed in place."""

    def __init__(self, columns: Columns, codes: np.ndarray, effects: np.ndarray) -> None:
        super().__init__(columns.X)
        self.columns = columns
        self.codes = codes
        self.effects = effects
        self.row_cost += codes.shape[1] * columns.width / LANES

    def pack(self, program: Program, centre: Slot, scale: Slot, factor: Slot, tile: Slot, stride: int) -> None:
        units = np.zeros(self.columns.width)
        units[: self.n_columns] = 1 / self.columns.scale
        rows = by_row(self.codes), self.codes.shape[1], by_row(self.values), self.n_columns
        program.add(stages.residuals, *rows, self.effects, len(units), units, centre, scale, factor, tile, stride)

    def _block(self, program: Program) -> tuple[Slot, int, int]:
        return self._plain_tile(program), tile_stride(self.n_columns), self.n_columns

    def _bytes_to_next_block(self, program: Program) -> int:
        return 0

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        columns = self.columns._replace(X=take_rows(self.values, rows, n_threads))
        return Residuals(columns, take_rows(self.codes, rows, n_threads), self.effects)


def residual_design(columns: Columns, runs: Runs, effects: np.ndarray) -> Design:
    return Design([Residuals(columns, runs.codes, effects)] if columns.X.shape[1] else [], runs.n_rows)
