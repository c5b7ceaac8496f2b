"""Arrow columns with nulls, read in place. Arrow marks a null in a bitmap, and kernels know a gap only as NaN."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastlogit.data.dense import ColumnMajor
from fastlogit.data.part import Part
from fastlogit.kernels import gaps
from fastlogit.kernels.program import START, Program, Slot

_READABLE = nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.Int16, nw.Int8, nw.UInt64, nw.UInt32, nw.UInt16, nw.UInt8


def as_arrow_numbers(series: nw.Series) -> Any:
    """A chunked array that shares the series' values. None if pyarrow is absent, or kernels cannot read the type."""
    native = series.to_native()
    is_sparse = hasattr(getattr(native, "dtype", None), "fill_value")
    if is_sparse or series.dtype not in _READABLE:
        return None
    try:
        import pyarrow as pa
    except ImportError:
        return None
    if series.implementation.is_polars():
        return pa.chunked_array([piece.to_arrow() for piece in native.get_chunks()])
    if series.implementation.is_pandas():
        return pa.chunked_array([pa.array(native.array)])
    return native if series.implementation.is_pyarrow() else None


class Nullable(ColumnMajor):
    """Chunked arrays of numbers. Each block is copied to scratch, with NaN for each null."""

    def __init__(self, columns: list[Any]) -> None:
        self.columns = columns
        self._types = [np.dtype(column.type.to_pandas_dtype()) for column in columns]
        is_single = all(dtype == np.float32 for dtype in self._types)
        like = np.empty(0, np.float32 if is_single else np.float64)
        super().__init__(np.zeros(len(columns), np.int64), like, columns)
        self.row_cost += 0.5 * len(columns)
        self._layouts = list(map(_layout, columns))

    def _block(self, program: Program) -> tuple[Slot, Slot, Slot, int]:
        if self not in program.shared:
            addresses = program.shared[self] = program.scratch(0, np.int64, extra=self.n_columns)
            for j, (layout, dtype) in enumerate(zip(self._layouts, self._types)):
                block = program.scratch(1, self.like.dtype.type)
                n_pieces = len(layout[0]) - 1
                likes = np.empty(0, dtype), np.empty(0, np.uint8)
                outputs = block, self.like.itemsize, addresses.skip(j)
                program.add(gaps.mark_nulls, START, *layout, n_pieces, *likes, *outputs)
        start, _, like, n_columns = super()._block(program)
        return start, program.shared[self], like, n_columns

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        out = np.empty((len(rows), self.n_columns), self.like.dtype, order="F")
        for j, column in enumerate(self.columns):
            out[:, j] = column.take(rows).to_numpy()
        return ColumnMajor.of_array(out)

    def select(self, columns: np.ndarray, n_threads: int) -> Part:
        return Nullable([self.columns[j] for j in columns])


def _layout(column: Any) -> tuple[np.ndarray, ...]:
    """The rows at which pieces end, and for each piece its values' address, its bitmap's, and its offset in both."""
    pieces = [piece for piece in column.chunks if len(piece)]
    bounds = np.cumsum([0, *map(len, pieces)], dtype=np.int64)
    values = [piece.buffers()[1].address for piece in pieces]
    bitmaps = [piece.buffers()[0].address if piece.null_count else 0 for piece in pieces]
    offsets = [piece.offset for piece in pieces]
    return bounds, *np.array([values, bitmaps, offsets], np.int64)
