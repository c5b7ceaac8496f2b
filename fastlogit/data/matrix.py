"""A design's values as a NumPy or SciPy matrix."""

from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.dense import ColumnMajor, RowMajor, is_plain
from fastlogit.data.design import Basis, Design
from fastlogit.data.sparse import Codes, Csr
from fastlogit.kernels import vectors
from fastlogit.kernels.program import ONES, Program, by_row

_BLOCK_ROWS = 16  # so that even a wide block is still in cache when it is written out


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
    matrix = _dense_columns(design, n_threads, basis, dtype)
    if design.n_dense < design.n_columns:
        matrix = np.hstack([matrix, _sparse_columns(design).toarray()], dtype=dtype)
    return matrix if design.order is None else matrix.take(np.argsort(design.order), axis=1)


def copy_rows(design: Design, rows: np.ndarray, n_threads: int) -> Any:
    """Some rows as an array, or as CSR if any column is sparse."""
    taken = design.take(rows, n_threads)
    if taken.n_dense == taken.n_columns:
        return np.ascontiguousarray(as_matrix(taken, n_threads, dtype=taken.result_type))
    dense = scipy.sparse.csr_array(_dense_columns(taken, n_threads, None, np.float64))
    matrix = scipy.sparse.hstack([dense, _sparse_columns(taken)], format="csr", dtype=np.float64)
    return matrix if taken.order is None else matrix[:, np.argsort(taken.order)]


def _dense_columns(design: Design, n_threads: int, basis: Basis | None, dtype: type[np.floating]) -> np.ndarray:
    """In the parts' order."""
    values = np.empty((design.n_rows, design.n_dense), dtype)
    if values.size:
        basis = basis or Basis(np.zeros(design.n_columns), np.ones(design.n_columns))
        program = Program(design.n_rows, design.row_cost, _BLOCK_ROWS)
        program.add(vectors.write_rows, *design.tile(program, basis, ONES, dtype), design.n_dense, by_row(values))
        program.run(n_threads)
    return values


def _sparse_columns(design: Design) -> scipy.sparse.csr_array:
    part = design.parts[-1]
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
