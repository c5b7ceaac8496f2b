"""The columns that a model uses, from any kind of table, as pandas series: formulas are written for those."""

import importlib.util
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fastlogit.data.categorical import Coded, encode
from fastlogit.data.vectors import recode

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
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("The data are a lazy frame. Collect it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(frame: nw.DataFrame | pd.DataFrame) -> list[str]:
    return list(map(str, frame.columns.tolist() if isinstance(frame, pd.DataFrame) else frame.columns))


def positions_of(frame: nw.DataFrame | pd.DataFrame, names: Iterable[str]) -> list[int]:
    places: dict[str, list[int]] = {}
    for position, name in enumerate(column_names(frame)):
        places.setdefault(name, []).append(position)
    for name in (names := list(names)):
        if (count := len(places.get(name, ()))) != 1:
            raise ValueError(f"The data have {count or 'no'} column{'s' * bool(count)} named {name!r}.")
    return [places[name][0] for name in names]


def row_labels(data: Any) -> pd.Index:
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else pd.RangeIndex.from_range(range(data.shape[0]))


def is_reordered(labels: pd.Index, index: pd.Index) -> bool:
    """Whether matching by position would contradict the labels."""
    return not labels.equals(index) and bool(labels.isin(index).all())


def read_table(data: Any, names: Iterable[str], in_code: Collection[str] = ()) -> Table:
    """Polars and Arrow text becomes categorical, which is faster, except in the columns that code will see."""
    frame, names = as_table(data), list(dict.fromkeys(names))
    if frame is None:
        raise TypeError(f"The data must be a pandas, Polars or Arrow table; got {type(data).__name__}.")
    view = frame.iloc if isinstance(frame, pd.DataFrame) else frame
    columns = {name: as_series(view[:, place], name) for name, place in zip(names, positions_of(frame, names))}
    if isinstance(frame, nw.DataFrame):
        for name in in_code:
            if frame.get_column(name).dtype == nw.String:
                columns[name] = columns[name].astype(str).where(columns[name].notna())
    return Table(columns, row_labels(frame))


def as_series(values: Any, name: str) -> pd.Series:
    """Any vector, or a table or matrix of one column."""
    values = nw.from_native(values, pass_through=True, allow_series=True) if _is_foreign(values) else values
    if isinstance(values, pd.DataFrame | nw.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values[:, 0]
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True)
    if isinstance(values, nw.Series):
        return _from_narwhals(values)
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = np.ravel(values)
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must hold one value for each row; got shape {np.shape(values)}.")
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return pd.Series(values, copy=False)


def _is_foreign(values: Any) -> bool:
    return not isinstance(values, pd.Series | pd.DataFrame | np.ndarray | nw.Series)


def _from_narwhals(series: nw.Series) -> pd.Series:
    missing = series.is_null().to_numpy() if series.null_count() else None
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        known = series if missing is None else series.drop_nulls()
        coded, codes = encode(known, 1), np.full(len(series), -1, np.int32)
        assert coded is not None
        codes[slice(None) if missing is None else ~missing] = codes_among(coded, coded.levels(), 1)
        return pd.Series(pd.Categorical.from_codes(codes, coded.levels(), nw.is_ordered_categorical(series)))
    if missing is not None and series.dtype.is_integer():  # stays whole, so that its levels keep their names
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), missing))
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
    return series if keep.all() else pd.Series(series.array[keep], copy=False)


def plain(series: pd.Series) -> pd.Series:
    """A series with no missing value, in a NumPy type if it holds numbers."""
    dtype = series.dtype
    if dtype == np.dtype(object):
        kind = _OBJECT_TYPES.get(pd.api.types.infer_dtype(series)) if len(series) else np.float64
        return series if kind is None else series.astype(kind)
    if isinstance(dtype, np.dtype | pd.CategoricalDtype):
        return series
    if pd.api.types.is_numeric_dtype(dtype) or pd.api.types.is_bool_dtype(dtype):
        return plain(pd.Series(series.to_numpy(), copy=False))
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        return as_series(series.array.__arrow_array__(), "A column")
    return series


def is_numeric(series: pd.Series) -> bool:
    """Whether it holds numbers in a NumPy type, as a `plain` series of numbers does."""
    return isinstance(dtype := series.dtype, np.dtype) and dtype.kind in "biuf"


def factorize(series: pd.Series) -> tuple[np.ndarray, np.ndarray | pd.Index]:
    """Each row's code, and the distinct values in order of appearance. For an array, pandas makes no index."""
    return pd.factorize(series.to_numpy() if is_numeric(series) else series)


def find_labels(series: pd.Series, n_threads: int) -> Coded:
    """For a `plain` series."""
    if not isinstance(series.dtype, pd.CategoricalDtype):  # every code occurs, so there is no need to look
        codes, values = factorize(series)
        return Coded(codes, np.arange(len(values)), values.tolist(), None)
    coded = encode(nw.from_native(series, series_only=True), n_threads)
    assert coded is not None
    return coded


def levels_present(coded: Coded, name: str) -> list[Any]:
    """A declared order wins; otherwise they sort."""
    try:
        return coded.values if coded.declared is not None else sorted(coded.values)
    except TypeError:
        raise ValueError(f"{name!r} mixes text with other values. Make it all text or all numbers.") from None


def codes_among(coded: Coded, levels: list[Any], n_threads: int) -> np.ndarray:
    """Each row's place among `levels`, matched by value, or -1."""
    places = {level: place for place, level in enumerate(levels)}
    table = coded.table([places.get(value, -1) for value in coded.values], np.int32)
    return recode(coded.codes, 0, table, n_threads)
