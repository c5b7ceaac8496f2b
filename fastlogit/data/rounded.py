"""A 16-bit copy of dense columns. A pass over it, in single precision, is several times as fast as one over X."""

from collections.abc import Callable

import numpy as np

from fastlogit.data.dense import DensePart, RowMajor, take_rows
from fastlogit.data.part import Part, Ranges
from fastlogit.kernels import rounding, row_major, vectors
from fastlogit.kernels.program import ONES, Program, Slot, by_row, whole
from fastlogit.kernels.simd import LANES, padded

_HEADROOM = 3  # values this many times as far out as those in `typical` still fit; any further are clipped
_PACE = 8 * LANES  # half of the bytes that one step of a product reads


class Rounded(RowMajor):
    """Stands for `centre + step * values`."""

    def __init__(self, values: np.ndarray, centre: np.ndarray, step: np.ndarray) -> None:
        super().__init__(values)
        self.centre = centre
        self.step = step
        self.block_rows = 64
        self.row_cost = 0.06 * self.n_columns

    @classmethod
    def of(cls, part: DensePart, n_rows: int, typical: Ranges, n_threads: int) -> tuple["Rounded", Ranges]:
        """Also gives the exact ranges of `part`, from the same read."""
        lowest, highest = typical
        centre = 0.5 * lowest + 0.5 * highest
        step = (0.5 * highest - 0.5 * lowest) * (_HEADROOM / 2**15)
        step[step == 0] = 2.0**-13  # perhaps a rare flag
        values = np.empty((n_rows + LANES, padded(part.n_columns)), np.int16)  # with room for what `pack` spills
        program = Program(n_rows, 2 * part.row_cost, part.block_rows)
        part.pack(program, whole(centre), whole(1 / step), ONES, by_row(values), values.shape[1])
        ranges = part.ranges(program)
        program.run(n_threads)
        return cls(values[:n_rows, : part.n_columns], centre, step), ranges()

    def pack(self, program: Program, centre: Slot, scale: Slot, factor: Slot, tile: Slot, stride: int) -> None:
        own = program.scratch(0, extra=self.n_columns), program.scratch(0, extra=self.n_columns)
        program.add(rounding.prepare_basis, self.n_columns, self.centre, self.step, centre, scale, *own)
        super().pack(program, *own, factor, tile, stride)

    def ranges(self, program: Program) -> Callable[[], Ranges]:
        integers = super().ranges(program)
        return lambda: Ranges(*(self.centre + self.step * side for side in integers()))

    def _multiply_one(self, program: Program, coef: Slot, eta: Slot) -> None:
        stepped = program.scratch(0, np.float32, extra=self.n_columns)
        p = self.n_columns
        program.add(rounding.prepare_coef, p, self.centre, self.step, coef, stepped, eta)
        ahead = self._bytes_to_next_block(program)
        program.add(row_major.multiply, *self._block(program), ahead, _PACE, stepped, eta)

    def _accumulate_one(self, program: Program, slope: Slot, sums: Slot) -> None:
        single = program.scratch(1, np.float32)
        raw = program.scratch(0, extra=self.n_columns + 2 * LANES)
        program.add(vectors.to_float, slope, single)
        ahead = self._bytes_to_next_block(program) * 3 // 2
        program.add(row_major.accumulate, *self._block(program), ahead, _PACE, single, raw)
        program.add(rounding.finish_sums, self.n_columns, self.centre, self.step, slope, raw, sums)

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        return Rounded(take_rows(self.values, rows, n_threads), self.centre, self.step)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        return Rounded(np.ascontiguousarray(self.values[:, columns]), self.centre[columns], self.step[columns])
