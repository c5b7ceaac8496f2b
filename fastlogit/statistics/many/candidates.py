"""The candidates of a scan, a batch of columns at a time. They are never copied whole."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import scipy.sparse

from fastlogit.data.vectors import as_numbers
from fastlogit.optimize.batches import spans
from fastlogit.statistics.inputs.matrix import is_plainly_numeric
from fastlogit.statistics.inputs.tables import as_table, column_names, is_reordered, positions_of, read_table

_IN_PLACE_FACTOR = 16  # a batch that needs no copy may be so many times as large
_SLABS = 16  # into which a matrix stored by rows is cut, since each cut reads all of it


class Candidates:
    """`names` are those of any of the data's own columns, and `index` labels the candidates."""

    def __init__(self, given: Any, data: Any) -> None:
        data = as_table(data)
        self.names = _as_names(given)
        if self.names:
            self._values = _some_columns(data, positions_of(data, self.names))
        else:
            self._values = _read(given, data)
        self._is_table = isinstance(self._values, pd.DataFrame | nw.DataFrame)
        self.n_rows, self.count = self._values.shape
        if self.n_rows != len(data):
            advice = " Transpose it." if self.count == len(data) else ""
            raise ValueError(
                f"candidates needs a row for each of the data's {len(data):,}, and a column for each candidate; "
                f"got shape {(self.n_rows, self.count)}.{advice}"
            )
        if self._is_table:
            _check_numeric(self._values)
        labels = self._values.columns if self._is_table else pd.RangeIndex(self.count)
        self.index = pd.Index(labels) if isinstance(labels, list) else labels.copy()
        if self.index.nlevels == 1:
            self.index.name = "candidate"

    def batches(self, n_threads: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The candidates' numbers, and their columns. NaN stands for a value that is masked or null."""
        values = self._values
        if scipy.sparse.issparse(values):
            yield from self._sparse_batches(n_threads)
            return
        is_in_place = isinstance(values, np.ndarray) and not np.ma.isMaskedArray(values)
        cost = 1 + self.n_rows // _IN_PLACE_FACTOR if is_in_place else self.n_rows
        for span in spans(self.count, cost, n_threads):
            batch = _as_matrix(_some_columns(values, span)) if self._is_table else _as_array(values[:, span])
            yield np.arange(span.start, span.stop), batch

    def _sparse_batches(self, n_threads: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        width = self.count // _SLABS + 1
        for first in range(0, self.count, width):
            slab = self._values[:, first : first + width].tocsc()
            for span in spans(slab.shape[1], self.n_rows, n_threads):
                yield first + np.arange(span.start, span.stop), _as_array(slab[:, span].toarray())


def _as_names(given: Any) -> list[str]:
    if isinstance(given, str):
        return [given]
    is_list = isinstance(given, list | tuple | pd.Index | pd.Series) or (
        isinstance(given, np.ndarray) and given.ndim == 1
    )
    return list(map(str, given)) if is_list and all(isinstance(name, str) for name in given) else []


def _read(given: Any, data: nw.DataFrame | pd.DataFrame) -> Any:
    """A table, a sparse matrix, or anything of two dimensions that can be sliced as an array can."""
    if isinstance(given, pd.Series):
        given = given.to_frame()
    if (table := as_table(given)) is not None:
        if len(table) != len(data):  # its shape is the fault to name
            return table
        if isinstance(table, pd.DataFrame) and isinstance(data, pd.DataFrame) and is_reordered(table.index, data.index):
            raise ValueError("candidates has the data's index in another order. Reindex it, or pass it as an array.")
        return table
    if len(getattr(given, "shape", ())) != 2:
        given = _as_array(given)
        if not given.size:
            raise ValueError("There are no candidates.")
        if given.ndim not in (1, 2):
            raise ValueError(f"candidates must have a column for each candidate; got shape {given.shape}.")
        return given.reshape(len(given), -1)
    return given.tocsc() if scipy.sparse.issparse(given) and given.format not in ("csr", "csc") else given


def _some_columns(table: nw.DataFrame | pd.DataFrame, positions: Any) -> Any:
    return table.iloc[:, positions] if isinstance(table, pd.DataFrame) else table[:, positions]


def _check_numeric(table: nw.DataFrame | pd.DataFrame) -> None:
    if isinstance(table, pd.DataFrame):
        others = [(name, dtype) for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]
    else:
        others = [(name, dtype) for name, dtype in table.schema.items() if not _holds_numbers(dtype)]
    if others:
        name, dtype = others[0]
        raise ValueError(
            f"Each candidate must hold numbers, but {name!r} has type {dtype}. Code it as 0 and 1, or as a dose."
        )


def _holds_numbers(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def _as_array(values: Any) -> np.ndarray:
    return as_numbers(values.astype(np.float64).filled(np.nan) if np.ma.is_masked(values) else values, "candidates")


def _as_matrix(table: nw.DataFrame | pd.DataFrame) -> np.ndarray:
    if is_plainly_numeric(table):
        return _as_array(table.to_numpy())
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(read_table(table.to_native(), column_names(table)).columns, copy=False)
    return table.to_numpy(np.float64, na_value=np.nan)
