"""Rows that are sorted by group, for stages that need each group whole."""

import numpy as np

from fastlogit.data.dense import RowMajor
from fastlogit.data.design import Design
from fastlogit.kernels import runs
from fastlogit.kernels.program import Program, Slot, by_row

_BLOCK_ROWS = 256


class Runs:
    """`codes` and `bounds` are as `kernels/runs.py` describes them."""

    def __init__(self, codes: np.ndarray, bounds: np.ndarray) -> None:
        self.codes = codes
        self.bounds = bounds
        self.n_rows, self.n_factors = codes.shape
        self.n_groups = len(bounds) - 1
        usual_starts = np.append(np.arange(0, self.n_rows, _BLOCK_ROWS), self.n_rows)
        self._edges = bounds[np.searchsorted(bounds, usual_starts)]

    @property
    def groups(self) -> np.ndarray:
        return self.codes[:, 0]

    def program(self, row_cost: float) -> Program:
        """An empty program whose blocks end where groups do. They may be too long for `ONES`."""
        program = Program(self.n_rows, row_cost, _BLOCK_ROWS)
        program.move_blocks_to(self._edges)
        return program

    def block(self) -> tuple[Slot, int, np.ndarray]:
        """The first arguments of a stage in `kernels/runs.py`."""
        return by_row(self.codes), self.n_factors, self.bounds

    def centre(self, X: np.ndarray, n_threads: int) -> np.ndarray:
        """Bring each group's columns near zero, in place. Return what was taken off: shape (groups, columns)."""
        centres = np.empty((self.n_groups, X.shape[1]))
        program = self.program(2.0 * X.shape[1])
        program.add(runs.centre, *self.block(), by_row(X), X.shape[1], centres)
        program.run(n_threads)
        return centres


def dense_parts(X: np.ndarray) -> list[RowMajor]:
    """A matrix with no columns has no part."""
    return [RowMajor(X)] if X.shape[1] else []


class RunDesign(Design):
    """A dense matrix whose programs keep each group in one block."""

    def __init__(self, X: np.ndarray, runs: Runs) -> None:
        super().__init__(dense_parts(X), len(X))
        self.X = X
        self.runs = runs

    def program(self, k: int, family_cost: float) -> Program:
        return self.runs.program(self.pass_cost(k) + family_cost)

    def gram_program(self, k: int, family_cost: float) -> Program:
        return self.runs.program(self.gram_cost(k) + family_cost * self.n_columns)
