"""Inputs with one value a row: the response, weights and offsets."""

import math
import sys
from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.dense import is_plain
from fastlogit.kernels import vectors
from fastlogit.kernels.program import START, Program, Slot, by_row

FEW_ROWS = 500  # up to here, NumPy has read a vector before a program could be built
CACHED_ROWS = 50_000  # a longer vector does not stay in cache between passes
_LONG_BLOCK = 4096  # for stages that need no scratch


class Summary(NamedTuple):
    highest: float
    lowest: float
    least_positive: float
    has_fractions: bool
    finite: bool


def as_array(values: Any) -> np.ndarray:
    """`np.asarray`, also for Polars' 128-bit integers. Those that exceed 64 bits stay exact, as Python's own."""
    pl = sys.modules.get("polars")
    if pl is None or not isinstance(values, pl.Series | pl.DataFrame):
        return np.asarray(values)
    is_series = isinstance(values, pl.Series)
    kinds = [values.dtype] if is_series else values.dtypes
    if not any(type(kind).__name__ in ("Int128", "UInt128") for kind in kinds):  # older Polars lacks the second
        return np.asarray(values)
    array = np.array(values.to_list() if is_series else values.rows(), object)
    return array.astype(np.int64) if all(type(item) is int and abs(item) < 2**63 for item in array.flat) else array


def as_numbers(values: Any, name: str) -> np.ndarray:
    """An array of real numbers, copied only if it does not hold them already."""
    if isinstance(values, str):
        raise ValueError(f"{name} must hold numbers; got {values!r:.40}. Pass a column's values, not its name.")
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise ValueError(f"Input {name} contains NaN or masked values. Drop or fill them first.")
    array = as_array(values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers in the unit you mean.")
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        return array
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must hold numbers: {error}") from None


def readable(values: np.ndarray) -> np.ndarray:
    """A vector in a form that kernels read."""
    if values.dtype == bool:
        values = values.view(np.uint8)
    return np.ascontiguousarray(values, None if is_plain(values.dtype) else np.float64)


def check_length(values: Sized, name: str, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and {name} has {len(values)}."
        )


def describe_shape(values: Any) -> str:
    """The end of a message about something that should have been a vector."""
    if isinstance(values, str):
        return f"got {values!r:.40}. Pass a column's values, not its name."
    if shape := np.shape(values):
        return f"got shape {shape}."
    found = repr(values) if values is None or np.isscalar(values) else f"an object of type {type(values).__name__}"
    return f"got {found}. Pass an array, a list or a table's column."


def as_vector(values: Any, name: str, n_rows: int) -> np.ndarray:
    """One number for each row. A single number stands for all of them."""
    array = as_numbers(values, name)
    if array.ndim == 0:
        return np.full(n_rows, array, dtype=np.float64)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional; got shape {array.shape}.")
    check_length(array, name, n_rows)
    return readable(array)


def read(program: Program, values: np.ndarray) -> Slot:
    """The block's values, as float64."""
    if len(values) > CACHED_ROWS:
        program.add(vectors.fetch_ahead, by_row(values), values.itemsize)
    if values.dtype == np.float64:
        return by_row(values)
    out = program.scratch()
    program.add(vectors.to_float, by_row(values), out)
    return out


def describe(values: np.ndarray, n_threads: int, copy_to: np.ndarray | None = None) -> Summary:
    """The same read can copy the values to an array of another type. The summary shows whether they fitted it."""
    if 0 < len(values) <= FEW_ROWS and copy_to is None:
        return _describe_by_sorting(values)
    program = Program(len(values), 0.3, _LONG_BLOCK)
    maxima = program.maxima(5)
    program.add(vectors.describe, by_row(values), maxima)
    if copy_to is not None:
        program.add(vectors.to_float, by_row(values), by_row(copy_to))
    program.run(n_threads)
    highest, negated_lowest, negated_least, fractions, nonfinite = program[maxima].tolist()
    return Summary(highest, -negated_lowest, -negated_least, fractions > 0, nonfinite <= 0)


def _describe_by_sorting(values: np.ndarray) -> Summary:
    rising = values.copy()
    rising.sort()  # NaN comes last
    lowest = float(rising[0])
    highest = float(rising[-1])
    least_positive = float(rising[rising.searchsorted(0, "right")]) if highest > 0 else math.inf
    has_fractions = values.dtype.kind == "f" and bool(np.count_nonzero(np.rint(values) != values))
    return Summary(highest, lowest, least_positive, has_fractions, math.isfinite(lowest) and math.isfinite(highest))


def describe_finite(values: np.ndarray, name: str, n_threads: int, copy_to: np.ndarray | None = None) -> Summary:
    summary = describe(values, n_threads, copy_to)
    if not summary.finite:
        row = int(np.argmin(np.isfinite(values)))
        raise ValueError(f"Input {name} contains {'NaN' if np.isnan(values[row]) else 'infinity'}, at row {row}.")
    return summary


def find_codes(codes: np.ndarray, lowest: int, highest: int, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The whole numbers that occur in `codes`, less `lowest`, and a row in which each does."""
    program = Program(len(codes), 0.5, _LONG_BLOCK)
    last_row = program.maxima(highest - lowest + 1)
    program.add(vectors.find_codes, START, by_row(codes), lowest, last_row)
    program.run(n_threads)
    present = np.flatnonzero(program[last_row] >= 0)
    return present, program[last_row][present].astype(np.int64)


def recode(codes: np.ndarray, lowest: int, table: np.ndarray, n_threads: int) -> np.ndarray:
    """`table[codes - lowest]`, for codes that are known to be in range."""
    out = np.empty(len(codes), table.dtype)
    program = Program(len(codes), 0.5, _LONG_BLOCK)
    program.add(vectors.recode, by_row(codes), lowest, table, by_row(out), 1)
    program.run(n_threads)
    return out


def without_gaps(
    values: np.ndarray, lowest: int, highest: int, dtype: type[np.integer] | None = None, n_threads: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Codes from 0 for whole numbers within these bounds, and the numbers that occur, in rising order."""
    present, _ = find_codes(values, lowest, highest, n_threads)
    table = np.zeros(highest - lowest + 1, dtype or code_type(len(present)))
    table[present] = np.arange(len(present))
    return recode(values, lowest, table, n_threads), (present + lowest).astype(values.dtype)


def code_type(n_codes: int) -> type[np.integer]:
    return np.uint8 if n_codes <= 256 else np.int64
