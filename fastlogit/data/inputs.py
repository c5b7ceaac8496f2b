"""Turn whatever a user passes as X into a `Design`."""

import os
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.data.schema import Schema
from fastlogit.data.sparse import sparse_part
from fastlogit.data.vectors import as_numbers
from fastlogit.kernels.threads import count_threads

_FEW_VALUES = 4096


def threads_for(X: Any, n_jobs: int | None) -> int:
    """Finding the allowed threads takes a tenth of a small fit, which would use only one."""
    match getattr(X, "shape", None):  # a lazy collection's may be lazy too
        case (int(n_rows), int(n_columns)) if n_jobs is None and n_rows * n_columns <= _FEW_VALUES:
            return 1
    return count_threads(n_jobs)


def as_design(
    X: Any, n_threads: int, fitted: Schema | None = None, open_columns: Collection[int] = (), may_repeat: bool = False
) -> tuple[Design, Schema | None]:
    """The design, and for a table its schema. `table_design` and `sparse_part` explain the options."""
    if isinstance(X, Design):
        return X, fitted
    if callable(X) or isinstance(X, Iterator):
        raise TypeError("X is a function or an iterator. To read data in parts, pass fastlogit.Batches(make_iterator).")
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            "X is a path. Read the file first, or in parts with fastlogit.Batches; `regress` reads Parquet."
        )
    is_sparse = scipy.sparse.issparse(X)
    if not is_sparse and isinstance(X[0] if isinstance(X, list) and X else X, dict):
        raise TypeError("X is a dict or holds records. Make it a table first, as with pandas.DataFrame(X).")
    if not is_sparse and not isinstance(X, np.ndarray | list | tuple):
        from fastlogit.data.frames import as_frame  # loads narwhals
        from fastlogit.data.table import table_design

        if (frame := as_frame(X)) is not None:
            return table_design(frame, n_threads, fitted, open_columns)
    if fitted is not None and fitted.levels:
        raise ValueError(
            f"The model was fitted on a table with categorical columns, so X must be such a table, not a "
            f"{type(X).__name__}. An estimator also takes a row as a dict, such as `row.to_dict()`, or a list of them."
        )
    matrix = X if is_sparse else as_numbers(X, "X")
    if matrix.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {matrix.ndim}D array instead, of shape {matrix.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is a single feature, or X.reshape(1, -1) if it is a single sample."
        )
    if not matrix.shape[1]:
        return Design([], matrix.shape[0]), None
    part = sparse_part(matrix, n_threads, may_repeat) if is_sparse else dense_part(matrix)
    return Design([part], matrix.shape[0]), None
