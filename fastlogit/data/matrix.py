"""A design's values as a NumPy or SciPy matrix."""

from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.dense import ColumnMajor, RowMajor, is_plain
from fastlogit.data.design import Basis, Design
from fastlogit.data.part import Part
from fastlogit.data.sparse import Codes, Csr, SparsePart
from fastlogit.kernels import copying
from fastlogit.kernels.program import MAX_BLOCK_ROWS, ONES, Program, by_row
from fastlogit.kernels.simd import padded

_BLOCK_VALUES = 4096  # so that a block is still in the first-level cache when it is written out


def stored_array(design: Design) -> np.ndarray | None:
    """The array that holds the whole design, if there is one. It may be the user's, so it must not be changed."""
    if len(design.parts) == 1 and design.order is None:
        (part,) = design.parts
        if type(part) is RowMajor:
            return part.values
        if type(part) is ColumnMajor and part.like.shape[1:] == (part.n_columns,):
            return part.like
    return None


def as_matrix(
    design: Design, n_threads: int, basis: Basis | None = None, dtype: type[np.floating] = np.float64
) -> np.ndarray:
    """The `stored_array` if it will do, or else a copy of this `dtype`. Only dense columns can be put in a `basis`."""
    if basis is None and (stored := stored_array(design)) is not None:
        return stored
    width = design.n_columns
    has_entries = design.n_dense < width
    matrix = (np.zeros if has_entries else np.empty)((design.n_rows, width), dtype)
    if not matrix.size:
        return matrix
    block_rows = min(padded(_BLOCK_VALUES // width + 1, 16), MAX_BLOCK_ROWS)
    program = Program(design.n_rows, design.row_cost + width, block_rows)
    target = design.order, width, by_row(matrix)
    if design.n_dense:
        tile = design.tile(program, basis or Basis(np.zeros(width), np.ones(width)), ONES, dtype)
        program.add(copying.write_columns, *tile, design.n_dense, *target)
    if isinstance(last := design.parts[-1], SparsePart):
        program.add(copying.add_entries, *last.block(), design.n_dense, *target)
    program.run(n_threads)
    return matrix


def copy_rows(design: Design, rows: np.ndarray, n_threads: int) -> Any:
    """Some rows as an array, or as CSR if any column is sparse."""
    taken = design.take(rows, n_threads)
    if taken.n_dense == taken.n_columns:
        return np.ascontiguousarray(as_matrix(taken, n_threads, dtype=taken.result_type))
    return _compressed_rows(taken, n_threads)


def compressed_columns(design: Design, centre: np.ndarray, n_threads: int) -> scipy.sparse.csc_array:
    """A copy, less `centre`, of a design that has sparse columns. Its rows have 32-bit numbers."""
    columns = _compressed_rows(design, n_threads).tocsc()
    if centre.any():
        columns = columns - scipy.sparse.csc_array(np.ones((design.n_rows, 1))) @ scipy.sparse.csc_array(centre[None])
    columns.indices = columns.indices.astype(np.int32, copy=False)
    return columns


def _compressed_rows(design: Design, n_threads: int) -> scipy.sparse.csr_array:
    """In float64. It may share the design's arrays."""
    *dense_parts, last = design.parts
    matrix = _as_csr(last).astype(np.float64, copy=False)
    if dense_parts:
        dense = scipy.sparse.csr_array(as_matrix(Design(dense_parts, design.n_rows), n_threads), dtype=np.float64)
        matrix = scipy.sparse.hstack([dense, matrix], format="csr")
    return matrix if design.order is None else matrix[:, np.argsort(design.order)]


def _as_csr(part: Part) -> scipy.sparse.csr_array:
    if isinstance(part, Codes):
        codes = part.codes.ravel()
        is_seen = codes < part.n_columns
        arrays = is_seen.astype(np.float64), codes * is_seen, np.arange(part.n_rows + 1) * part.codes.shape[1]
    else:
        assert isinstance(part, Csr)
        arrays = part.values, part.indices, part.starts
    return scipy.sparse.csr_array(arrays, shape=(part.n_rows, part.n_columns))


def as_readable(matrix: np.ndarray) -> np.ndarray:
    """In a number type that kernels read, with whole elements between its rows."""
    if matrix.dtype == bool:
        return matrix.view(np.uint8)
    return matrix if is_plain(matrix.dtype) and matrix.flags.aligned else matrix.astype(np.float64)
