"""Sparse storage kinds: compressed rows, and categorical codes, which are compressed rows of ones."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogit.data.dense import is_plain, take_rows
from fastlogit.data.part import MAX_COEFFICIENTS, Part, Ranges
from fastlogit.data.vectors import describe
from fastlogit.kernels import sparse, vectors
from fastlogit.kernels.program import MAX_BLOCK_ROWS, ONES, Program, Slot, by_row, whole

# With more columns than this no Hessian is formed, and one bound for all of them is enough.
_MOST_COLUMNS_TO_BOUND = 8192


class SparsePart(Part):
    block_rows = 256
    n_rows: int
    entries_per_row: float
    value_type: np.dtype

    @abstractmethod
    def block(self) -> tuple[Slot, Slot, Slot | None]:
        """The block's row starts, and the indices and values that they point into."""

    @property
    @abstractmethod
    def longest_row(self) -> int: ...

    def multiply(self, program: Program, coef: Slot, eta: Slot, k_stride: int) -> None:
        if k_stride == 1:
            program.add(sparse.multiply, *self.block(), coef, eta)
        else:
            program.add(sparse.multiply_many, *self.block(), coef, eta, k_stride)

    def accumulate(self, program: Program, slope: Slot, sums: Slot, k_stride: int, squared: int | None = None) -> None:
        if k_stride == 1:
            program.add(sparse.accumulate, *self.block(), squared, slope, sums)
        else:
            program.add(sparse.accumulate_many, *self.block(), squared, slope, sums, k_stride)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        renumber = np.full(self.n_columns, -1, np.int32)
        renumber[columns] = np.arange(len(columns))
        starts = np.zeros(self.n_rows + 1, np.int64)
        counting, copying = Program(self.n_rows, self.row_cost), Program(self.n_rows, self.row_cost)
        counting.add(sparse.count_picked, *self.block()[:2], renumber, by_row(starts[1:]))
        counting.run(n_threads)
        size = np.cumsum(starts, out=starts)[-1]
        indices = np.empty(size, np.uint16 if len(columns) < 2**16 else np.int32)
        values = np.empty(size, self.value_type)
        copying.add(sparse.pick, *self.block(), renumber, by_row(starts), indices, values)
        copying.run(n_threads)
        return Csr(starts, indices, values, len(columns))

    def moments(
        self, program: Program, centre: np.ndarray, scale: np.ndarray, weights: Slot, k_stride: int
    ) -> Callable[[], np.ndarray]:
        total, first, second = (program.sums(size * k_stride) for size in (1, self.n_columns, self.n_columns))
        program.add(vectors.add_rows, weights, k_stride, total)
        self.accumulate(program, weights, first, k_stride)
        self.accumulate(program, weights, second, k_stride, squared=1)

        def centred() -> np.ndarray:
            shift, stretch = centre[:, None], scale[:, None]
            raw, raw_squares = (program[slot].reshape(-1, k_stride) for slot in (first, second))
            linear = raw - shift * program[total]
            # Centring after the fact cancels, so the result is kept above its own rounding error.
            squares = np.maximum(raw_squares - shift * (raw + linear), 1e-14 * raw_squares)
            return np.stack([linear * stretch, squares * stretch**2])

        return centred


class Csr(SparsePart):
    """Compressed rows whose structure has been checked."""

    def __init__(self, starts: np.ndarray, indices: np.ndarray, values: np.ndarray, n_columns: int) -> None:
        self.starts, self.indices, self.values, self.n_columns = starts, indices, values, n_columns
        self.n_rows, self.value_type = len(starts) - 1, values.dtype
        self.entries_per_row = int(starts[-1]) / max(1, self.n_rows)
        self.row_cost, self.single_precision = 8 + 1.2 * self.entries_per_row, values.dtype == np.float32

    def block(self) -> tuple[Slot, Slot, Slot | None]:
        return by_row(self.starts), whole(self.indices), whole(self.values)

    @functools.cached_property
    def longest_row(self) -> int:
        return int(np.diff(self.starts).max(initial=0))

    def ranges(self, program: Program) -> Callable[[], Ranges]:
        p = self.n_columns
        if p > _MOST_COLUMNS_TO_BOUND:
            return self._overall_range(program)
        highest, negated_lowest, stored = program.maxima(p), program.maxima(p), program.sums(p)
        program.add(sparse.extremes, *self.block(), highest, negated_lowest)
        program.add(sparse.accumulate, *self.block()[:2], None, None, ONES, stored)

        def with_zeros() -> Ranges:
            floor = np.where(program[stored] < program.n_rows, 0.0, -np.inf)
            return Ranges(-np.maximum(program[negated_lowest], floor), np.maximum(program[highest], floor))

        return with_zeros

    def occupied_columns(self) -> np.ndarray | None:
        if self.n_columns < 2000 or self.starts[-1] > 4 * self.n_columns:
            return None
        occupied = np.zeros(self.n_columns, bool)
        occupied[self.indices[: self.starts[-1]]] = True
        return occupied if np.count_nonzero(occupied) < 0.6 * self.n_columns else None

    def _overall_range(self, program: Program) -> Callable[[], Ranges]:
        squared = program.maxima()
        program.add(sparse.longest_norm, by_row(self.starts), self.values, squared)

        def shared_bound() -> Ranges:
            self.row_norm = float(np.sqrt(max(program[squared][0], 0.0)))  # minus infinity if every row has NaN
            return Ranges(np.full(self.n_columns, -self.row_norm), np.full(self.n_columns, self.row_norm))

        return shared_bound

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.zeros(len(rows) + 1, self.starts.dtype if lengths.sum() < 2**31 else np.int64)
        np.cumsum(lengths, out=starts[1:])
        indices, values = np.empty(starts[-1], self.indices.dtype), np.empty(starts[-1], self.values.dtype)
        program = Program(len(rows), 50 + self.row_cost)
        for source, target in (self.indices, indices), (self.values, values):
            program.add(sparse.gather, by_row(rows), self.starts, source, by_row(starts), target)
        program.run(n_threads)
        return Csr(starts, indices, values, self.n_columns)


class Codes(SparsePart):
    """Categorical columns. `codes[i, c]` is the one design column in which row i has a 1 for column c."""

    block_rows = MAX_BLOCK_ROWS

    def __init__(self, codes: np.ndarray, n_columns: int) -> None:
        self.codes, self.n_columns = codes, n_columns
        (self.n_rows, self.entries_per_row), self.value_type = codes.shape, np.dtype(np.uint8)
        self.row_cost = 1.5 * codes.shape[1]
        self._starts = whole(np.arange(MAX_BLOCK_ROWS + 1) * codes.shape[1])

    def block(self) -> tuple[Slot, Slot, Slot | None]:
        return self._starts, by_row(self.codes), None

    @property
    def longest_row(self) -> int:
        return self.codes.shape[1]

    def ranges(self, program: Program) -> Callable[[], Ranges]:
        return lambda: Ranges(np.zeros(self.n_columns), np.ones(self.n_columns))

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        return Codes(take_rows(self.codes, rows, n_threads), self.n_columns)


def sparse_part(matrix: Any, n_threads: int, may_repeat: bool = False) -> Csr:
    """Check a SciPy matrix before anything, SciPy included, follows its indices. CSR is then used in place.

    Repeated entries are summed unless they `may_repeat`, as they may for `multiply`. Looking for them costs as much.
    """
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers; got a sparse matrix of {matrix.dtype}.")
    if matrix.shape[1] > MAX_COEFFICIENTS:
        raise ValueError(f"X has {matrix.shape[1]:,} columns, and the limit is {MAX_COEFFICIENTS:,}.")
    if matrix.format != "csr":
        _check_before_conversion(matrix, n_threads)
        matrix = matrix.tocsr()
    starts, indices, ascending = _check_compressed(matrix, matrix.shape[0], matrix.shape[1], n_threads)
    if not (ascending or may_repeat) and _has_repeats(starts, indices, matrix.shape[1], n_threads):
        matrix = type(matrix)((matrix.data, indices, starts), shape=matrix.shape, copy=True)
        matrix.sum_duplicates()
        starts, indices = matrix.indptr, matrix.indices
    values = matrix.data.view(np.uint8) if matrix.dtype == bool else matrix.data
    values = np.ascontiguousarray(values, None if is_plain(values.dtype) else np.float64)
    return Csr(starts, indices, values, matrix.shape[1])


def _malformed(reason: str) -> ValueError:
    return ValueError(f"X is a malformed sparse matrix: {reason}.")


def _index_array(array: np.ndarray) -> np.ndarray:
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise _malformed("its index arrays must be vectors of integers")
    return np.ascontiguousarray(array, np.int32 if array.dtype == np.int32 else np.int64)


def _check_compressed(matrix: Any, n_major: int, n_minor: int, n_threads: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the index arrays, and whether the indices of every row rise."""
    starts, indices = _index_array(matrix.indptr), _index_array(matrix.indices)
    if len(starts) != n_major + 1 or starts[0] != 0 or len(indices) != len(matrix.data):
        raise _malformed("indptr, indices and data do not match each other and the shape")
    program = Program(n_major, 5 + 0.2 * len(indices) / max(n_major, 1))
    broken, unsorted = program.sums(), program.sums()
    program.add(sparse.check, by_row(starts), indices, len(indices), n_minor, broken, unsorted)
    program.run(n_threads)
    if program[broken][0]:
        raise _malformed("an index is out of range, or indptr does not rise")
    return starts, indices, not program[unsorted][0]


def _check_before_conversion(matrix: Any, n_threads: int) -> None:
    n_rows, n_columns = matrix.shape
    if matrix.format == "csc":
        _check_compressed(matrix, n_columns, n_rows, n_threads)
    elif matrix.format == "bsr":
        _check_compressed(matrix, n_rows // matrix.blocksize[0], n_columns // matrix.blocksize[1], n_threads)
    elif matrix.format == "coo":
        for index, size in (matrix.row, n_rows), (matrix.col, n_columns):
            summary = describe(_index_array(index), n_threads)
            if len(index) != len(matrix.data) or summary.lowest < 0 or summary.highest >= size:
                raise _malformed("an index is out of range, or there is not one for each value")
    elif matrix.format == "lil":
        if len(matrix.rows) != n_rows or list(map(len, matrix.rows)) != list(map(len, matrix.data)):
            raise _malformed("its rows and data differ in length")
    elif matrix.format == "dia" and len(matrix.offsets) != len(matrix.data):
        raise _malformed("there is not one offset for each diagonal")


def _has_repeats(starts: np.ndarray, indices: np.ndarray, n_columns: int, n_threads: int) -> bool:
    program = Program(len(starts) - 1, 5 + len(indices) / len(starts))
    repeats = program.sums()
    seen = program.scratch(0, np.uint8, extra=n_columns)
    program.add(sparse.count_repeats, by_row(starts), indices, seen, repeats)
    program.run(n_threads)
    return bool(program[repeats][0])
