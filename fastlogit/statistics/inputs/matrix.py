"""Predictors that are already numbers: an array, a sparse matrix or a numeric table, read in place."""

import contextlib
import functools
import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import scipy.sparse

from fastlogit.data.design import Design
from fastlogit.data.frames import pandas_categoricals
from fastlogit.data.inputs import as_design
from fastlogit.data.vectors import as_numbers
from fastlogit.statistics.inputs.encoder import Encoded, Encoder, Term, check_rows_left, check_size
from fastlogit.statistics.inputs.products import product
from fastlogit.statistics.inputs.tables import as_table, column_names, is_numeric, positions_of, read_table, row_labels

SMALL_MATRIX = 2**14  # values. Copying so few costs less than arranging to read them in place


def is_plainly_numeric(frame: nw.DataFrame | pd.DataFrame) -> bool:
    """Whether every column holds numbers, with NaN as the only sign of a missing one."""
    if isinstance(frame, pd.DataFrame):
        return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes)
    if frame.implementation.is_pyarrow() and pandas_categoricals(frame.to_native().schema).intersection(frame.columns):
        return False
    return all(
        series.dtype.is_numeric() and series.dtype not in (nw.Int128, nw.UInt128) and not series.null_count()
        for series in frame.iter_columns()
    )


class MatrixEncoder(Encoder):
    def __init__(self, X: Any, intercept: bool) -> None:
        frame = as_table(X)
        self.intercept = intercept
        self.by_name = frame is not None
        n_columns = _as_matrix(X).shape[1] if frame is None else frame.shape[1]
        check_size(n_columns)
        self.names = [f"x{j}" for j in range(n_columns)] if frame is None else column_names(frame)

    @functools.cached_property
    def terms(self) -> dict[str, Term]:  # type: ignore[override]
        return {name: Term([j], frozenset([name])) for j, name in enumerate(self.names)}

    def read(self, data: Any) -> tuple[Any, pd.Index]:
        frame = as_table(data)
        source = _as_matrix(data) if frame is None else self._from_table(frame)
        if source.shape[1] != len(self.names):
            raise ValueError(f"X has {source.shape[1]} columns, but the model was fitted on {len(self.names)}.")
        return source, row_labels(source if frame is None else frame)

    def _from_table(self, frame: Any) -> Any:
        is_pandas = isinstance(frame, pd.DataFrame)
        if self.by_name and column_names(frame) != self.names:
            frame = (frame.iloc if is_pandas else frame)[:, positions_of(frame, self.names)]
        if is_pandas and math.prod(frame.shape) <= SMALL_MATRIX and (values := frame.to_numpy()).dtype.kind == "f":
            return values.copy()
        if is_plainly_numeric(frame):
            return frame.copy(deep=False) if is_pandas else frame.to_native()
        columns = read_table(frame if is_pandas else frame.to_native(), column_names(frame)).columns
        return np.column_stack([_as_floats(series, name) for name, series in columns.items()])

    def learn(self, source: Any, keep: np.ndarray, n_threads: int) -> Encoded:
        encoded = self.encode(source, keep, n_threads)
        check_rows_left(encoded.kept)
        return encoded

    def encode(self, source: Any, keep: np.ndarray, n_threads: int, training: bool = False) -> Encoded:
        design = self._design(source, n_threads)
        if keep.all():
            if isinstance(source, np.ndarray) and source.size <= SMALL_MATRIX and np.isfinite(source).all():
                return Encoded(design, keep)
            with contextlib.suppress(ValueError):  # only if some value is not finite need its rows be found
                return Encoded(design, keep, ranges=design.check_finite(n_threads))
        keep = keep & ~self._missing(design, n_threads)
        return Encoded(design if keep.all() else design.take(np.flatnonzero(keep), n_threads), keep)

    def missing(self, source: Any, n_threads: int) -> np.ndarray:
        return self._missing(self._design(source, n_threads), n_threads)

    def _design(self, source: Any, n_threads: int) -> Design:
        design = as_design(source, n_threads)[0]
        design.name_of = self.names.__getitem__
        return design

    def _missing(self, design: Design, n_threads: int) -> np.ndarray:
        # Zero times a finite number is zero, and times anything else is NaN.
        missing = np.isnan(product(design, np.zeros((design.n_columns, 1)), n_threads)[:, 0])
        if missing.any():
            program = design.program(1, 0)
            ranges = design.ranges(program)
            program.run(n_threads)
            lowest, highest = ranges()
            if (infinite := (lowest == -np.inf) | (highest == np.inf)).any():
                raise ValueError(f"Column {self.names[infinite.argmax()]!r} contains infinity.")
        return missing


def _as_floats(series: pd.Series, name: str) -> np.ndarray:
    values = series.to_numpy() if is_numeric(series) else series.to_numpy(object, na_value=np.nan)
    return as_numbers(values, f"Column {name!r}")


def _as_matrix(X: Any) -> Any:
    if not scipy.sparse.issparse(X):
        X = as_numbers(X.astype(np.float64).filled(np.nan) if np.ma.is_masked(X) else X, "X")
    if X.ndim != 2:
        raise ValueError(
            f"X must have two dimensions; got shape {X.shape}. Pass X.reshape(-1, 1) if it is one predictor, or "
            "X.reshape(1, -1) if it is one row."
        )
    return X
