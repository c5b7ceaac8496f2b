"""A column of labels as integer codes, by each frame library's own fastest route."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastlogit.data.vectors import describe, find_codes, readable


class Coded(NamedTuple):
    codes: np.ndarray  # one for each row, as the library stores them
    present: np.ndarray  # the codes that occur
    values: list[Any]  # what each of those stands for
    declared: list[Any] | None  # the column's own list of levels, if it has one

    def levels(self) -> list[Any]:
        """The declared levels, or else the values in sorted order."""
        return sorted(self.values) if self.declared is None else self.declared

    def table(self, numbers: Any, dtype: Any) -> np.ndarray:
        """A table from code to new number, given the new number of each of `values`."""
        table = np.zeros(self.present.max(initial=0) + 1, dtype)
        table[self.present] = numbers
        return table


def encode(series: nw.Series, n_threads: int) -> Coded | None:
    """Return None if a value is missing."""
    library = series.implementation
    if library.is_polars():
        series = series.alias("labels")  # Polars reads a name such as "^a$" as a pattern
    native = series.to_native()
    if library.is_pandas_like():
        codes, names, declared = _pandas_codes(native)
    elif series.null_count():
        return None
    elif library.is_polars():
        codes, names, declared = _polars_codes(native, series.dtype)
    else:
        codes, names, declared = _arrow_codes(series.to_arrow() if not library.is_pyarrow() else native)
    codes = readable(codes)
    summary = describe(codes, n_threads)
    if summary.lowest < 0:
        return None
    present, rows = find_codes(codes, 0, int(max(summary.highest, 0)), n_threads)
    values = series[rows].to_list() if names is None else [names[code] for code in present.tolist()]
    if any(value is None or value != value for value in values):
        return None
    return Coded(codes, present, values, names if declared else None)


# Each of these gives the codes, the value of each code if the library lists them, and whether the user chose
# that list.
_Codes = tuple[np.ndarray, list[Any] | None, bool]


def _pandas_codes(series: Any) -> _Codes:
    if series.dtype == "category":
        return series.array.codes, series.array.categories.tolist(), True
    codes, names = series.factorize()
    return codes, names.tolist(), False


def text_as_codes(frame: Any) -> Any:
    """Encode all of a Polars frame's text columns, in parallel, and leave its global categories alone."""
    import polars as pl

    text = [name for name, kind in frame.schema.items() if kind == pl.String]
    return frame.with_columns(
        pl.nth(frame.get_column_index(name)).cast(pl.Categorical(pl.Categories.random())) for name in text
    )


def _polars_codes(series: Any, dtype: Any) -> _Codes:
    if dtype == nw.Enum:
        return series.to_physical().to_numpy(), series.dtype.categories.to_list(), True
    if dtype == nw.String:
        series = text_as_codes(series.to_frame()).to_series()
    elif dtype != nw.Categorical:
        series = series.rank("dense")
    return series.to_physical().to_numpy(), None, False


def _arrow_codes(column: Any) -> _Codes:
    import pyarrow as pa

    declared = pa.types.is_dictionary(column.type)
    encoded = column if declared else column.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.unify_dictionaries().combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist(), declared
