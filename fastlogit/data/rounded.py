"""A 16-bit copy of dense columns. A pass over it, in single precision, is several times as fast as one over X."""

import numpy as np

from fastlogit.data.dense import DensePart, RowMajor, take_rows, tile_stride
from fastlogit.data.part import Part, Ranges
from fastlogit.kernels import rounding, row_major, vectors
from fastlogit.kernels.program import ONES, Program, Slot, by_row, whole
from fastlogit.kernels.simd import LANES

_HEADROOM = 3  # values this many times as far out as those in `typical` still fit; any further are clipped
_PACE = 8 * LANES  # half of the bytes that one step of a product reads


class Rounded(RowMajor):
    """Stands for `centre + step * values`."""

    def __init__(self, values: np.ndarray, centre: np.ndarray, step: np.ndarray) -> None:
        super().__init__(values)
        self.centre, self.step, self.block_rows, self.row_cost = centre, step, 32, 0.06 * self.n_columns

    @classmethod
    def of(cls, part: DensePart, n_rows: int, typical: Ranges, n_threads: int) -> tuple["Rounded", Ranges]:
        """Also gives the exact ranges of `part`, from the same read."""
        lowest, highest = typical
        centre, step = 0.5 * lowest + 0.5 * highest, (0.5 * highest - 0.5 * lowest) * (_HEADROOM / 2**15)
        step[step == 0] = 2.0**-13  # perhaps a rare flag
        values, stride = np.empty((n_rows, part.n_columns), np.int16), tile_stride(part.n_columns)
        program = Program(n_rows, 2 * part.row_cost, part.block_rows)
        tile = program.scratch(stride, np.float32)
        part.pack(program, whole(centre), whole(1 / step), ONES, tile, stride)
        program.add(rounding.to_integers, tile, stride, part.n_columns, by_row(values))
        ranges = part.ranges(program)
        program.run(n_threads)
        return cls(values, centre, step), ranges()

    def _block(self, program: Program) -> tuple[Slot, int, int]:
        if self not in program.shared:
            out = program.shared[self] = program.scratch(self.n_columns)
            program.add(rounding.from_integers, by_row(self.values), self.n_columns, self.centre, self.step, out)
        return program.shared[self], self.n_columns, self.n_columns

    def _bytes_to_next_block(self, program: Program) -> int:
        return 0

    def _multiply_one(self, program: Program, coef: Slot, eta: Slot) -> None:
        stepped, p = program.scratch(0, np.float32, extra=self.n_columns), self.n_columns
        program.add(rounding.prepare_coef, p, self.centre, self.step, coef, stepped, eta)
        ahead = program.block_rows * self.values.strides[0]
        program.add(row_major.multiply, *super()._block(program), ahead, _PACE, stepped, eta)

    def _accumulate_one(self, program: Program, slope: Slot, sums: Slot) -> None:
        single, raw = program.scratch(1, np.float32), program.scratch(0, extra=self.n_columns + 2 * LANES)
        program.add(vectors.to_float, slope, single)
        ahead = program.block_rows * self.values.strides[0] * 3 // 2
        program.add(row_major.accumulate, *super()._block(program), ahead, _PACE, single, raw)
        program.add(rounding.finish_sums, self.n_columns, self.centre, self.step, slope, raw, sums)

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        return Rounded(take_rows(self.values, rows, n_threads), self.centre, self.step)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        return Rounded(np.ascontiguousarray(self.values[:, columns]), self.centre[columns], self.step[columns])
