"""Dense storage kinds. Each can pack a block into a tile, which serves every product beyond the plain two."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from fastlogit.data.part import Part, Ranges
from fastlogit.kernels import columns, row_major, tiles
from fastlogit.kernels.program import MAX_BLOCK_ROWS, ONES, START, Program, Slot, address, by_row, whole
from fastlogit.kernels.simd import LANES, padded

_ROW_BLOCK_BYTES = 15 * 1024  # this block and the next fit the first-level cache
_COLUMN_BLOCK_BYTES = 640 * 1024  # long runs down each column matter more, so the second-level cache


def tile_stride(n_columns: int) -> int:
    """Room for a vector to spill, in whole cache lines, and no power of two: those collide in the cache."""
    stride = padded(n_columns + LANES - 1, 16)
    return stride + 16 * (stride % 128 == 0)


def is_plain(dtype: np.dtype) -> bool:
    """Whether kernels read this type as it is."""
    return dtype.isnative and (dtype.kind in "iu" or dtype.char in "fd")


class DensePart(Part):
    def __init__(self, n_columns: int, dtype: np.dtype) -> None:
        self.n_columns, self.item_bytes, self.single_precision = n_columns, dtype.itemsize, dtype.char == "f"
        self.row_cost = n_columns * (0.1 + 0.02 * dtype.itemsize)

    @abstractmethod
    def pack(self, program: Program, centre: Slot, scale: Slot, factor: Slot, tile: Slot, stride: int) -> None:
        """tile[i, j] = (x[i, j] - centre[j]) * scale[j] * factor[i]."""

    def _multiply_one(self, program: Program, coef: Slot, eta: Slot) -> None:
        raise NotImplementedError

    def _accumulate_one(self, program: Program, slope: Slot, sums: Slot) -> None:
        raise NotImplementedError

    def _extremes(self, program: Program, highest: Slot, negated_lowest: Slot) -> None:
        raise NotImplementedError

    def _tile(self, program: Program, centre: np.ndarray, scale: np.ndarray) -> Slot:
        stride = tile_stride(self.n_columns)
        tile = program.scratch(stride)
        self.pack(program, whole(centre), whole(scale), ONES, tile, stride)
        return tile

    def _plain_tile(self, program: Program) -> Slot:
        if (self, "tile") not in program.shared:
            program.shared[self, "tile"] = self._tile(program, np.zeros(self.n_columns), np.ones(self.n_columns))
        return program.shared[self, "tile"]

    def _accumulate_tile(self, program: Program, tile: Slot, slope: Slot, sums: Slot, k_stride: int) -> None:
        p, stride = self.n_columns, tile_stride(self.n_columns)
        if k_stride == 1:
            program.add(row_major.accumulate, tile, stride, p, 0, 0, slope, sums)
        else:
            program.add(tiles.product, p, 0, k_stride, tile, 1, stride, slope, k_stride, sums, k_stride, 0)

    def multiply(self, program: Program, coef: Slot, eta: Slot, k_stride: int) -> None:
        if k_stride == 1:
            return self._multiply_one(program, coef, eta)
        p, tile = self.n_columns, self._plain_tile(program)
        program.add(tiles.product, 0, p, k_stride, tile, tile_stride(p), 1, coef, k_stride, eta, k_stride, 0)

    def accumulate(self, program: Program, slope: Slot, sums: Slot, k_stride: int) -> None:
        if k_stride == 1:
            return self._accumulate_one(program, slope, sums)
        self._accumulate_tile(program, self._plain_tile(program), slope, sums, k_stride)

    def moments(
        self, program: Program, centre: np.ndarray, scale: np.ndarray, weights: Slot, k_stride: int
    ) -> Callable[[], np.ndarray]:
        first, second = program.sums(self.n_columns * k_stride), program.sums(self.n_columns * k_stride)
        tile = self._tile(program, centre, scale)
        self._accumulate_tile(program, tile, weights, first, k_stride)
        program.add(tiles.square, tile, tile_stride(self.n_columns))
        self._accumulate_tile(program, tile, weights, second, k_stride)
        return lambda: np.stack([program[first], program[second]]).reshape(2, -1, k_stride)

    def ranges(self, program: Program) -> Callable[[], Ranges]:
        highest, negated_lowest = program.maxima(self.n_columns), program.maxima(self.n_columns)
        self._extremes(program, highest, negated_lowest)
        return lambda: Ranges(-program[negated_lowest], program[highest].copy())


class RowMajor(DensePart):
    """An array whose rows are each contiguous."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__(values.shape[1], values.dtype)
        self.values = values
        fitting = _ROW_BLOCK_BYTES // (self.n_columns * values.itemsize)
        self.block_rows = min(max(padded(fitting, 8), 16), 256)

    def _block(self, program: Program) -> tuple[Slot, int, int]:
        """The block's first row, the stride between rows, and the number of columns."""
        return by_row(self.values), self.values.strides[0] // self.values.itemsize, self.n_columns

    def _bytes_to_next_block(self, program: Program) -> int:
        return program.block_rows * self.values.strides[0]

    def _pace(self, program: Program) -> int:
        """The bytes to prefetch in each step of a product, so that it covers half a block."""
        steps = program.block_rows // 4 * -(-self.n_columns // LANES)
        return -(-self._bytes_to_next_block(program) // (2 * steps))

    def _multiply_one(self, program: Program, coef: Slot, eta: Slot) -> None:
        ahead = self._bytes_to_next_block(program)
        program.add(row_major.multiply, *self._block(program), ahead, self._pace(program), coef, eta)

    def _accumulate_one(self, program: Program, slope: Slot, sums: Slot) -> None:
        ahead = self._bytes_to_next_block(program) * 3 // 2
        program.add(row_major.accumulate, *self._block(program), ahead, self._pace(program), slope, sums)

    def _extremes(self, program: Program, highest: Slot, negated_lowest: Slot) -> None:
        like = np.empty(0, np.float32 if self.single_precision else np.float64)
        program.add(row_major.extremes, *self._block(program), like, highest, negated_lowest)

    def pack(self, program: Program, centre: Slot, scale: Slot, factor: Slot, tile: Slot, stride: int) -> None:
        ahead = self._bytes_to_next_block(program)
        program.add(row_major.pack, *self._block(program), ahead, centre, scale, factor, tile, stride)

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        return RowMajor(take_rows(self.values, rows, n_threads))

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        out = np.empty((len(self.values), len(columns)), self.values.dtype if is_plain(self.values.dtype) else float)
        program = Program(len(out), self.row_cost, self.block_rows)
        program.add(row_major.pick, *self._block(program)[:2], len(columns), columns, by_row(out))
        program.run(n_threads)
        return RowMajor(out)


def take_rows(values: np.ndarray, rows: np.ndarray, n_threads: int) -> np.ndarray:
    """`values[rows]`, in parallel, for an array whose rows are each contiguous."""
    out = np.empty((len(rows), values.shape[1]), values.dtype)
    program = Program(len(rows), 20 + 0.1 * out.strides[0], 128)
    layout = values.strides[0] // values.itemsize, values.shape[1], out.strides[0]
    program.add(row_major.gather, by_row(rows), values, *layout, by_row(out))
    program.run(n_threads)
    return out


class Converted(RowMajor):
    """Any other array (strided, byte-swapped or half precision), converted a block at a time."""

    def _block(self, program: Program) -> tuple[Slot, int, int]:
        if self not in program.shared:
            program.shared[self] = program.scratch(self.n_columns)
            convert_block(program, self.values, program.shared[self], self.n_columns)
        return program.shared[self], self.n_columns, self.n_columns

    def _bytes_to_next_block(self, program: Program) -> int:
        return 0

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        return RowMajor(np.ascontiguousarray(self.values[rows], dtype=np.float64))


def convert_block(program: Program, values: np.ndarray, out: Slot, out_stride: int) -> None:
    """Copy each block of a two-dimensional array to scratch, as float64."""
    swapped = None if values.dtype.isnative else 1
    values, table = values.view(values.dtype.newbyteorder("=")), None
    if values.dtype == np.float16:  # Numba has no half precision, and there are only 65,536 of them
        with np.errstate(invalid="ignore"):
            table = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)
        values = values.view(np.uint16)
    program.add(row_major.convert, by_row(values), *values.strides, values.shape[1], swapped, table, out, out_stride)


class ColumnMajor(DensePart):
    """Contiguous columns of one number type: a Fortran-order array, or some columns of a table."""

    def __init__(self, addresses: np.ndarray, like: np.ndarray, owner: object) -> None:
        super().__init__(len(addresses), like.dtype)
        self.addresses, self.like, self.owner = addresses, like, owner
        fitting = _COLUMN_BLOCK_BYTES // (self.n_columns * like.itemsize)
        self.block_rows = min(max(padded(fitting, 32), MAX_BLOCK_ROWS // 2), MAX_BLOCK_ROWS)

    @classmethod
    def of_array(cls, values: np.ndarray) -> "ColumnMajor":
        return cls(address(values) + values.strides[1] * np.arange(values.shape[1], dtype=np.int64), values, values)

    @classmethod
    def of_columns(cls, arrays: list[np.ndarray]) -> "ColumnMajor":
        return cls(np.array([address(array) for array in arrays], np.int64), arrays[0], arrays)

    def _block(self, program: Program) -> tuple[Slot, Slot, Slot, int]:
        return START, whole(self.addresses), whole(self.like)._replace(owner=self.owner), self.n_columns

    def _multiply_one(self, program: Program, coef: Slot, eta: Slot) -> None:
        program.add(columns.multiply, *self._block(program), coef, eta)

    def _accumulate_one(self, program: Program, slope: Slot, sums: Slot) -> None:
        program.add(columns.accumulate, *self._block(program), slope, sums, program.scratch(0, extra=4))

    def _extremes(self, program: Program, highest: Slot, negated_lowest: Slot) -> None:
        spare = program.scratch(0, extra=2 * LANES)
        program.add(columns.extremes, *self._block(program), highest, negated_lowest, spare)

    def pack(self, program: Program, centre: Slot, scale: Slot, factor: Slot, tile: Slot, stride: int) -> None:
        square = program.scratch(0, extra=LANES * LANES)
        program.add(columns.pack, *self._block(program), square, centre, scale, factor, tile, stride)

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        out = np.empty((len(rows), self.n_columns), self.like.dtype, order="F")
        program = Program(len(rows), 3 * self.n_columns)
        program.add(columns.gather, by_row(rows), self.addresses, self.n_columns, by_row(out), len(rows))
        program.run(n_threads)
        return ColumnMajor.of_array(out)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        return ColumnMajor(self.addresses[columns], self.like, self.owner)


class Pieces(ColumnMajor):
    """Columns of one number type, each stored in several pieces, as Arrow and Polars hold them."""

    def __init__(self, pieces: list[list[np.ndarray]]) -> None:
        super().__init__(np.zeros(len(pieces), np.int64), pieces[0][0], pieces)
        self.pieces = pieces
        self.bounds = [np.cumsum([0, *map(len, column)]) for column in pieces]
        self.starts = [np.array([address(piece) for piece in column], np.int64) for column in pieces]

    def _block(self, program: Program) -> tuple[Slot, Slot, Slot, int]:
        if self not in program.shared:
            addresses = program.shared[self] = program.scratch(0, np.int64, extra=self.n_columns)
            for j, (bounds, starts) in enumerate(zip(self.bounds, self.starts)):
                stitched = program.scratch(1, self.like.dtype.type)
                layout = bounds, starts, len(starts), self.like.itemsize
                program.add(columns.locate, START, *layout, stitched, addresses.skip(j))
        start, _, like, n_columns = super()._block(program)
        return start, program.shared[self], like, n_columns

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        out = np.empty((len(rows), self.n_columns), self.like.dtype, order="F")
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        for j, (pieces, bounds) in enumerate(zip(self.pieces, self.bounds)):
            cuts = np.searchsorted(ascending, bounds)
            for piece, first, low, high in zip(pieces, bounds, cuts, cuts[1:]):
                out[order[low:high], j] = piece[ascending[low:high] - first]
        return ColumnMajor.of_array(out)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        return Pieces([self.pieces[j] for j in columns])


def dense_part(values: np.ndarray) -> DensePart:
    """The storage kind that reads this two-dimensional array of numbers in place."""
    if values.dtype == bool:
        values = values.view(np.uint8)
    row_stride, column_stride = values.strides
    size = values.itemsize
    if is_plain(values.dtype) and row_stride % size == 0:
        if row_stride == size and len(values) > 1:
            return ColumnMajor.of_array(values)
        if column_stride == size or values.shape[1] == 1:
            return RowMajor(values)
    return Converted(values)
