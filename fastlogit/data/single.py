"""Dense columns whose products with several predictors are taken in single precision, at twice the rate."""

from collections.abc import Callable

import numpy as np

from fastlogit.data.dense import DensePart, tile_stride
from fastlogit.data.part import Part, Ranges
from fastlogit.kernels import tiles, vectors
from fastlogit.kernels.program import ONES, Program, Slot, aligned_zeros, by_row, whole
from fastlogit.kernels.simd import LANES, padded


class SinglePrecision(DensePart):
    """A view of another part, which copies nothing. Sums over more than a block of rows are still float64.

    Columns that are not `is_seen` count as zero in those products. `multiply` adds at most `longest_sum` products
    in single precision before it adds them to a float64 sum.
    """

    def __init__(self, part: DensePart, is_seen: np.ndarray, longest_sum: int | None = None) -> None:
        super().__init__(part.n_columns, np.dtype(np.float32))
        self.part = part
        self.is_seen = is_seen
        self.longest_sum = longest_sum or part.n_columns
        self.block_rows = part.block_rows
        self.row_cost = part.row_cost / 2

    def _single_tile(self, program: Program) -> Slot:
        if self not in program.shared:
            stride = tile_stride(self.n_columns)
            tile = program.shared[self] = program.scratch(stride, np.float32)
            self.pack(program, whole(np.zeros(self.n_columns)), whole(1.0 * self.is_seen), ONES, tile, stride)
        return program.shared[self]

    def multiply(self, program: Program, coef: Slot, eta: Slot, k_stride: int) -> None:
        p = self.n_columns
        width = padded(k_stride, 2 * LANES)  # the padding is zero, so what spills past a row of `eta` adds nothing
        single = aligned_zeros(p, width, np.float32)
        converting = Program(p, k_stride)
        converting.add(vectors.rows_to_float, coef._replace(step=8 * k_stride), k_stride, by_row(single), width)
        program.run_first.append(converting)
        tile = self._single_tile(program)
        for first in range(0, p, self.longest_sum):
            factors = tile.skip(first), tile_stride(p), 1, whole(single).skip(first * width), width
            program.add(tiles.product, 0, min(self.longest_sum, p - first), width, *factors, eta, k_stride, 0)

    def accumulate(self, program: Program, slope: Slot, sums: Slot, k_stride: int) -> None:
        p = self.n_columns
        width = padded(k_stride, 2 * LANES)
        single = program.scratch(width, np.float32)
        program.add(vectors.rows_to_float, slope, k_stride, single, width)
        tile = self._single_tile(program)
        program.add(tiles.product, p, 0, width, tile, 1, tile_stride(p), single, width, sums, k_stride, 0)

    def pack(self, program: Program, centre: Slot, scale: Slot, factor: Slot, tile: Slot, stride: int) -> None:
        self.part.pack(program, centre, scale, factor, tile, stride)

    def ranges(self, program: Program) -> Callable[[], Ranges]:
        return self.part.ranges(program)

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        return self.part.take(rows, n_threads)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        return self.part.select(columns, n_threads)
