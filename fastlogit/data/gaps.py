"""Numeric columns with missing values, which are filled in and flagged as each block is read."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import scipy.sparse

from fastlogit.data.dense import DensePart, RowMajor, tile_stride
from fastlogit.data.design import Design
from fastlogit.data.part import Part
from fastlogit.data.sparse import Csr, sparse_part
from fastlogit.kernels import gaps, row_major
from fastlogit.kernels.program import ONES, Program, Slot, by_row, whole
from fastlogit.kernels.simd import padded

_TILE_BYTES = 128 * 1024


class Gaps(NamedTuple):
    """How to read missing values."""

    fill: np.ndarray  # what stands for one, in each design column
    flagged: list[int]  # the design columns that get an indicator. The indicators follow all the other columns

    def applied_to(self, design: Design, n_threads: int) -> Design:
        """The design with its gaps filled, and its indicators."""
        dense = [part for part in design.parts if isinstance(part, DensePart)]
        if not dense:
            return self._applied_to_sparse(design, n_threads)
        order = np.arange(design.n_columns) if design.order is None else design.order
        dense_columns = order[: design.n_dense]
        filled = Filled(dense, design.n_rows, self.fill[dense_columns], np.argsort(order)[self.flagged])
        indicators = design.n_columns + np.arange(len(self.flagged))
        order = np.concatenate([dense_columns, indicators, order[design.n_dense :]])
        is_in_order = np.array_equal(order, np.arange(len(order)))

        def name_of(column: int) -> object:
            return design.name_of(column if column < design.n_columns else self.flagged[column - design.n_columns])

        return Design([filled, *design.parts[len(dense) :]], design.n_rows, None if is_in_order else order, name_of)

    def _applied_to_sparse(self, design: Design, n_threads: int) -> Design:
        """The indicators are entries among the others, so this makes a copy."""
        part = design.parts[0]
        if not isinstance(part, Csr):  # only factors
            return design
        is_missing = np.isnan(part.values)
        if not self.flagged and not is_missing.any():
            return design
        shape = (part.n_rows, part.n_columns)
        values = part.values.astype(np.float32 if part.single_precision else np.float64)
        values[is_missing] = self.fill[part.indices[is_missing]]
        filled = scipy.sparse.csr_array((values, part.indices, part.starts), shape)
        indicators = scipy.sparse.csr_array((is_missing, part.indices, part.starts), shape)[:, self.flagged]
        indicators.eliminate_zeros()
        both = scipy.sparse.hstack([filled, indicators], format="csr")
        return Design([sparse_part(both, n_threads)], design.n_rows)


class Filled(DensePart):
    """Dense parts side by side with their gaps filled, and then the indicators of the `flagged` columns."""

    def __init__(self, parts: Sequence[DensePart], n_rows: int, fill: np.ndarray, flagged: np.ndarray) -> None:
        super().__init__(len(fill) + len(flagged), np.dtype(np.float64))
        self.parts = parts
        self.n_rows = n_rows
        self.fill = fill
        self.flagged = flagged.astype(np.int64)
        self.item_bytes = min(part.item_bytes for part in parts)
        self.single_precision = all(part.single_precision for part in parts)
        self.row_cost += 2 * sum(part.row_cost for part in parts)
        self._stride = tile_stride(self.n_columns)
        fitting = max(padded(_TILE_BYTES // (8 * self._stride), 8), 32)
        self.block_rows = min(fitting, *(part.block_rows for part in parts))

    def _block(self, program: Program) -> tuple[Slot, int, int]:
        """As for `RowMajor`, but the block is in scratch."""
        if self not in program.shared:
            tile = program.shared[self] = program.scratch(self._stride)
            centre = whole(np.zeros(len(self.fill)))
            scale = whole(np.ones(len(self.fill)))
            first = 0
            for part in self.parts:
                part.pack(program, centre, scale, ONES, tile.skip(first), self._stride)
                first += part.n_columns
            program.add(gaps.fill, tile, self._stride, first, self.fill, len(self.flagged), self.flagged)
        return program.shared[self], self._stride, self.n_columns

    def _multiply_one(self, program: Program, coef: Slot, eta: Slot) -> None:
        program.add(row_major.multiply, *self._block(program), 0, 0, coef, eta)

    def _accumulate_one(self, program: Program, slope: Slot, sums: Slot) -> None:
        program.add(row_major.accumulate, *self._block(program), 0, 0, slope, sums)

    def _extremes(self, program: Program, highest: Slot, negated_lowest: Slot) -> None:
        program.add(row_major.extremes, *self._block(program), np.empty(0), highest, negated_lowest)

    def pack(self, program: Program, centre: Slot, scale: Slot, factor: Slot, tile: Slot, stride: int) -> None:
        program.add(row_major.pack, *self._block(program), 0, centre, scale, factor, tile, stride)

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        parts = [cast(DensePart, part.take(rows, n_threads)) for part in self.parts]
        return Filled(parts, len(rows), self.fill, self.flagged).select(np.arange(self.n_columns), n_threads)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        out = np.empty((self.n_rows, len(columns)))
        program = Program(self.n_rows, self.row_cost, self.block_rows)
        tile, stride, _ = self._block(program)
        program.add(row_major.pick, tile, stride, len(columns), columns, by_row(out))
        program.run(n_threads)
        return RowMajor(out)
