"""Columns with missing values, which are called gaps here: their types, and the code that knows what to do at one."""

from collections.abc import Iterable
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues

from fastlogit.statistics.inputs.functions import Categorized
from fastlogit.statistics.inputs.tables import missing_rows, plain, select

# Functions, methods and keywords that must see every row. So must NumPy's whose names start with "nan".
_FIND_GAPS = {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
_FILL_GAPS = {"fillna", "ffill", "bfill", "interpolate", "combine_first", "nan_to_num", "fmax", "fmin"}
_KEYWORDS = {"fill_value", "na", "na_value", "dummy_na"}
_LOOK_ALONG_ROWS = {"lag", "shift", "diff", "pct_change", "roll", "rolling", "expanding", "ewm"}
_PASS_GAPS_ON = {"concat", "column_stack", "groupby", "replace"}
_SHOW_INTENT = _FIND_GAPS | _FILL_GAPS | _LOOK_ALONG_ROWS
_GAP_AWARE = _SHOW_INTENT | _KEYWORDS | _PASS_GAPS_ON


def is_gap_aware(names: Iterable[str]) -> bool:
    """Whether code that uses these names deals with gaps itself. Other code would take `NaN > 0` for False."""
    return any(name in _GAP_AWARE or (name.startswith("nan") and name != "nan") for name in names)


def names_in(function: Any) -> list[str]:
    """A function's own name and, if it is the user's, those in its body that show it to be meant for every row."""
    names = [getattr(function, "__name__", "")]
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    if package in ("numpy", "pandas", "scipy", "formulaic", "fastlogit"):  # these check their input for NaN
        return names
    waiting = [getattr(function, "__code__", None)]
    while waiting:
        if isinstance(code := waiting.pop(), CodeType):
            names += _SHOW_INTENT.intersection(code.co_names)
            waiting += code.co_consts
    return names


def gaps_in(column: pd.Series | np.ndarray) -> np.ndarray:
    return missing_rows([pd.Series(column, copy=False)], len(column))


def with_gaps(series: pd.Series) -> pd.Series:
    """As `plain`, for a series that may have gaps. Booleans and integers that do take pandas' nullable types."""
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return series
    known = ~gaps_in(series)
    return plain(series) if known.all() else spread(plain(select(series, known)), known)


def spread(value: Any, known: np.ndarray) -> Any:
    """From a value for each of the `known` rows to one for every row. Anything else, such as a mean, is unchanged."""
    if isinstance(value, FactorValues):
        return FactorValues(spread(value.__wrapped__, known), metadata=value.__formulaic_metadata__)
    if isinstance(value, Categorized):
        return value._replace(data=spread(value.data, known))
    if isinstance(value, dict):
        return {key: spread(column, known) for key, column in value.items()}
    is_array = isinstance(value, list) or np.ndim(value) > 0
    if isinstance(value, tuple) or not is_array or len(value) != np.count_nonzero(known):
        return value
    if isinstance(value, pd.DataFrame):
        return pd.DataFrame(spread(dict(value.items()), known))
    if np.ndim(value) > 1 or getattr(value, "dtype", None) == np.float64:
        floats = np.full((len(known), *np.shape(value)[1:]), np.nan)
        floats[known] = np.asarray(value)
        return floats if floats.ndim > 1 else pd.Series(floats, copy=False)
    column = pd.Series(value, copy=False)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":  # NaN would make them floats or objects
        column = column.convert_dtypes()
    places = np.where(known, np.cumsum(known) - 1, -1)
    return pd.Series(column.array.take(places, allow_fill=True), copy=False)
