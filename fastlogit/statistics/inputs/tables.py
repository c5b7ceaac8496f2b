"""The columns that a model uses, from any kind of table, as pandas series: formulas are written for those."""

import datetime
import difflib
import importlib.util
import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fastlogit.data.amounts import check_text
from fastlogit.data.categorical import Coded, encode
from fastlogit.data.frames import Column, Kind, as_column, as_frame, read_columns
from fastlogit.data.levels import is_blank
from fastlogit.data.vectors import as_array, describe_shape, readable, without_gaps

# Text is held as a categorical, which is faster. This name on its categories records that nobody declared it one.
_TEXT = "undeclared text"
_FEW_ROWS = 16  # as in a request for a prediction. Making so few a categorical would cost more than it saves
_FEW_TO_HASH = 20_000

_NOT_LABELS = datetime.date, datetime.time, datetime.timedelta, list, dict, set, np.ndarray
_OBJECT_TYPES = {
    "boolean": bool,
    "integer": np.int64,
    "floating": float,
    "mixed-integer-float": float,
    "decimal": float,
}


class Table(NamedTuple):
    """Each series is numbered from 0, and `index` holds the user's own row labels."""

    columns: dict[str, pd.Series]
    index: pd.Index


def as_table(data: Any) -> nw.DataFrame | pd.DataFrame | None:
    """None if `data` is not a table. A mapping of names to columns, or to one row's values, is one."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, np.ndarray):
        return None
    if isinstance(data, Mapping):
        return pd.DataFrame(dict(data), index=None if any(np.ndim(value) for value in data.values()) else [0])
    return as_frame(data)


def column_names(frame: nw.DataFrame | pd.DataFrame) -> list[str]:
    return list(map(str, frame.columns.tolist() if isinstance(frame, pd.DataFrame) else frame.columns))


def positions_of(frame: nw.DataFrame | pd.DataFrame, names: Iterable[str]) -> list[int]:
    places: dict[str, list[int]] = {}
    for position, name in enumerate(column_names(frame)):
        places.setdefault(name, []).append(position)
    for name in (names := list(names)):
        if name not in places:
            raise ValueError(f"The data have no column named {name!r}. {_hint(name, list(places))}")
        if len(places[name]) > 1:
            raise ValueError(f"The data have {len(places[name])} columns named {name!r}.")
    return [places[name][0] for name in names]


def _hint(name: str, columns: list[str]) -> str:
    """A file that was read with the wrong separator, or from the wrong line, shows it in the columns' names."""
    if similar := difflib.get_close_matches(name, columns, n=1):
        return f"The nearest is {similar[0]!r}."
    return f"Their columns are {columns[:10]}{' and more' * (len(columns) > 10)}."


def row_labels(data: Any) -> pd.Index:
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else pd.RangeIndex.from_range(range(data.shape[0]))


def is_reordered(labels: pd.Index, index: pd.Index) -> bool:
    """Whether matching by position would contradict the labels."""
    return not labels.equals(index) and bool(labels.isin(index).all())


def read_table(data: Any, names: Iterable[str], in_code: Collection[str] = ()) -> Table:
    """Blank text is missing. Text becomes categorical, except in the columns that code will see."""
    frame = as_table(data)
    if frame is None:
        raise TypeError(f"The data must be a pandas, Polars or Arrow table; got {type(data).__name__}.")
    names = list(dict.fromkeys(names))
    positions = positions_of(frame, names)
    if isinstance(frame, pd.DataFrame):
        found: Iterable[Any] = (frame.iloc[:, position] for position in positions)
    else:
        found = read_columns(frame, positions)
    columns = {name: read_series(values, name, name in in_code) for name, values in zip(names, found)}
    return Table(columns, row_labels(frame))


def read_series(values: Any, name: str, in_code: bool = False) -> pd.Series:
    """One column of a user's data, read as `read_table` does."""
    series = _blank_as_missing(as_series(values, name), name)
    if in_code and _is_text(series):
        return series.astype(str).where(series.notna())
    return series


def as_series(values: Any, name: str) -> pd.Series:
    """Any vector, or a table or matrix of one column."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.isnative:  # the usual case
        return pd.Series(values, copy=False)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
        values = pd.Series(values, copy=False)
    if isinstance(values, pd.Series) and not _is_read_as_arrow(values.dtype):
        return values.reset_index(drop=True)
    if not isinstance(values, np.ndarray | Column):
        values = _as_column(values, name)
    if isinstance(values, Column):
        return _as_categorical(values) if values.is_factor else _from_narwhals(values.series)
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = np.ravel(values)
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must hold one value for each row; {describe_shape(values)}")
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return pd.Series(values, copy=False)


def _is_read_as_arrow(dtype: Any) -> bool:
    """pandas lacks operations on some of its Arrow types, and does not take their NaN for a missing value."""
    return isinstance(dtype, pd.ArrowDtype) and (
        dtype.kind in "fU" or str(dtype.pyarrow_dtype).startswith(("dictionary", "string", "large_string"))
    )


def _as_column(values: Any, name: str) -> Any:
    """The column in a series, or in a table that has only one. Other values pass through."""
    if (column := as_column(values, name)) is not None:
        return column
    frame = as_frame(values)
    return next(read_columns(frame)) if frame is not None and frame.shape[1] == 1 else values


def _as_categorical(column: Column) -> pd.Series:
    coded = encode(column, 1)
    if column.kind is Kind.TEXT:  # it may hold a cluster's labels, which are many and need no sorting
        known = np.array([value is not None for value in coded.values], bool)
        codes = coded.renumbered(np.where(known, known.cumsum() - 1, -1), np.int32, 1)
        dtype = text_type(list(itertools.compress(coded.values, known)))
    else:
        levels = coded.levels(column.name)
        codes = coded.codes_among(levels, 1)
        dtype = pd.CategoricalDtype(levels, ordered=column.kind is Kind.RANKED)
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype, validate=False), copy=False)


def text_type(levels: list[Any]) -> pd.CategoricalDtype:
    """The type of text that is held as a categorical, but is not a declared one."""
    return pd.CategoricalDtype(pd.Index(levels, dtype=object, name=_TEXT))


def is_declared(series: pd.Series) -> bool:
    return isinstance(series.dtype, pd.CategoricalDtype) and not _is_text(series)


def _is_text(series: pd.Series) -> bool:
    return isinstance(series.dtype, pd.CategoricalDtype) and series.dtype.categories.name == _TEXT


def _blank_as_missing(series: pd.Series, name: str) -> pd.Series:
    if series.dtype.kind != "O":
        return series
    if not isinstance(series.dtype, pd.CategoricalDtype):
        if len(series) <= _FEW_ROWS and not any(map(is_blank, series.tolist())):
            return series
        content = pd.api.types.infer_dtype(series)
        if content.startswith("mixed"):  # as a spreadsheet's numbers with a space in an empty cell
            return series.mask(series.map(is_blank))
        if content != "string":
            return series
        series = _as_categorical(Column(name, nw.from_native(series, series_only=True), Kind.TEXT))
    levels = series.dtype.categories
    # The blank level stays listed, in no row, since it may be the reason why numbers were read as text.
    blanks = list(filter(is_blank, levels.tolist())) if levels.dtype.kind == "O" else []
    return series.mask(series.isin(blanks)) if blanks else series


def _from_narwhals(series: nw.Series) -> pd.Series:
    if series.dtype in (nw.Int128, nw.UInt128):
        return pd.Series(as_array(series.to_native()), copy=False)
    if series.null_count() and series.dtype.is_integer():  # stays whole, so that its levels keep their names
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy()))
    if series.dtype.is_nested():
        return pd.Series(series.to_list(), dtype=object)
    values = pd.Series(series.to_numpy(), copy=False)
    if series.dtype == nw.Date:
        return _as_dates(values)
    if zone := getattr(series.dtype, "time_zone", None):  # NumPy holds the time in UTC
        return values.dt.tz_localize("UTC").dt.tz_convert(zone)
    return values


def _as_dates(midnights: pd.Series) -> pd.Series:
    """As labels they must equal Python's dates. Only Arrow's type does so and also offers `.dt`."""
    return midnights.astype("date32[pyarrow]") if importlib.util.find_spec("pyarrow") else midnights.dt.date


def missing_rows(columns: Iterable[pd.Series], n_rows: int) -> np.ndarray:
    missing = np.zeros(n_rows, bool)
    for series in columns:
        if not is_numeric(series):
            missing |= np.asarray(series.array.isna())
        elif series.dtype.kind == "f":
            missing |= np.isnan(series.to_numpy())
    return missing


def select(series: pd.Series, keep: np.ndarray) -> pd.Series:
    return series if np.count_nonzero(keep) == len(keep) else pd.Series(series.array[keep], copy=False)


def plain(series: pd.Series) -> pd.Series:
    """A series with no missing value, in a NumPy type if it holds numbers."""
    dtype = series.dtype
    if dtype == np.dtype(object):
        kind = _OBJECT_TYPES.get(pd.api.types.infer_dtype(series)) if len(series) else np.float64
        try:
            return series if kind is None else series.astype(kind)
        except OverflowError:
            raise ValueError(
                f"A column holds {max(series, key=abs)}, which is too large for a 64-bit integer. Cast it to text if "
                "it is a label, or to floats if it is an amount."
            ) from None
    if isinstance(dtype, np.dtype | pd.CategoricalDtype):
        return series
    if pd.api.types.is_numeric_dtype(dtype) or pd.api.types.is_bool_dtype(dtype):
        return plain(pd.Series(series.to_numpy(), copy=False))
    return series


def is_numeric(series: pd.Series) -> bool:
    """Whether it holds numbers in a NumPy type, as a `plain` series of numbers does."""
    return isinstance(dtype := series.dtype, np.dtype) and dtype.kind in "biuf"


def factorize(series: pd.Series) -> tuple[np.ndarray, np.ndarray | pd.Index]:
    """Each row's code, and the distinct values, in no set order. For an array, pandas makes no index."""
    if is_numeric(series) and series.dtype.kind == "i" and len(series) > _FEW_TO_HASH:
        values = readable(series.to_numpy())
        lowest = int(values.min())
        highest = int(values.max())
        if highest - lowest < len(values) // 2:  # as most identifiers do
            return without_gaps(values, lowest, highest, np.int64)
    return pd.factorize(series.to_numpy() if is_numeric(series) else series)


def find_labels(series: pd.Series, n_threads: int) -> Coded:
    """For a `plain` series."""
    if not isinstance(series.dtype, pd.CategoricalDtype):  # every code occurs, so there is no need to look
        codes, values = factorize(series)
        return Coded(codes, np.arange(len(values)), values.tolist(), None)
    kind = Kind.TEXT if _is_text(series) else Kind.LISTED
    return encode(Column(series.name, nw.from_native(series, series_only=True), kind), n_threads)


def check_bare_factor(series: pd.Series, name: str) -> None:
    """For a column that does not hold numbers, and that a formula uses without `C()`."""
    if is_declared(series):
        return
    if series.dtype.kind in "mMc" or isinstance(series.iloc[0], _NOT_LABELS):
        raise ValueError(
            f"{name!r} has type {series.dtype}, which cannot be used. Convert it to numbers in the unit you mean, or "
            "wrap it in C() to treat its values as labels."
        )
    check_text(text_levels(series), name)


def text_levels(series: pd.Series) -> list[str]:
    """The levels of undeclared text, also those of rows that were left out. Other types have none."""
    if is_declared(series) or is_numeric(series):
        return []
    values = series.dtype.categories if _is_text(series) else series.unique()
    return sorted(value for value in values.tolist() if isinstance(value, str))
