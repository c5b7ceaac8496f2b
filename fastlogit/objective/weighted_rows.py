"""The Hessian of a binomial model, held as the rows themselves with a curvature for each."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis, Design
from fastlogit.data.sparse import SparsePart
from fastlogit.kernels import sparse, vectors
from fastlogit.kernels.program import Program, by_row

_MOST_KEPT = 0.7  # the share of the rows above which a copy saves little,
_SHORT_ROW = 16  # unless they have so few entries that sorting them pays


class Diagonal(NamedTuple):
    """Sums of the rows' curvatures h: alone, and times each column z of a basis and its square."""

    total: np.ndarray
    linear: np.ndarray
    squares: np.ndarray
    intercepts: np.ndarray  # the intercepts' own diagonal


class WeightedRows:
    """The matrix X' diag(curvatures) X, where X ends in a column of ones."""

    def __init__(self, design: Design, curvatures: np.ndarray, n_threads: int) -> None:
        self.design = design
        self.curvatures = curvatures
        self.n_threads = n_threads

    def diagonal(self, basis: Basis) -> Diagonal:
        program = self.design.program(1, 0)
        moments = self.design.moments(program, basis, by_row(self.curvatures), 1)
        program.run(self.n_threads)
        total = self.curvatures.sum(keepdims=True)
        linear, squares = moments()
        return Diagonal(total, linear, squares, total)

    @functools.cached_property
    def _product(self) -> tuple[np.ndarray, np.ndarray, Program, Callable[[], np.ndarray]]:
        design = self.design
        coef = design.coef_buffer(1)
        intercept = np.zeros(1)
        program = design.program(1, 0)
        change = program.scratch()
        total = program.sums()
        program.add(vectors.begin_predictors, intercept, None, change, 1)
        design.multiply(program, coef, change)
        program.add(vectors.times, change, by_row(self.curvatures), change)
        program.add(vectors.add_rows, change, 1, total)
        columns = design.accumulate(program, change, 1)
        return coef, intercept, program, lambda: np.concatenate([columns()[:, 0], program[total]])

    def product(self, direction: np.ndarray) -> np.ndarray:
        coef, intercept, program, result = self._product
        self.design.fill(coef, direction[:-1, None])
        intercept[0] = direction[-1]
        program.run(self.n_threads)
        return result()

    def thinned(self, columns: np.ndarray, inverse_diagonal: np.ndarray, least: float) -> "WeightedRows":
        """A copy of these columns, with only the rows whose leverage in them is above `least`.

        A row's leverage is taken as its shares of the diagonal's elements, added up.
        """
        design = self.design.select(columns, self.n_threads, np.float32)
        part = design.parts[-1] if design.parts else None
        if not isinstance(part, SparsePart):
            return WeightedRows(design, self.curvatures, self.n_threads)
        leverage = np.empty(design.n_rows)
        program = design.program(1, 0)
        inverse = design.to_parts(inverse_diagonal[columns])[design.n_dense :]
        program.add(sparse.multiply_squares, *part.block(), inverse, by_row(leverage))
        program.run(self.n_threads)
        leverage += (design.n_dense + 1) / max(self.curvatures.sum(), 1e-300)
        kept = np.flatnonzero(leverage * self.curvatures > least)
        if not len(kept) or (len(kept) > _MOST_KEPT * design.n_rows and part.entries_per_row > _SHORT_ROW):
            return WeightedRows(design, self.curvatures, self.n_threads)
        kept = part.by_length(kept)
        return WeightedRows(design.take(kept, self.n_threads), self.curvatures[kept], self.n_threads)
