"""A column of labels as integer codes, by each frame library's own fastest route."""

import functools
from collections.abc import Container
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastlogit.data.frames import Column, Kind, polars_text_as_codes
from fastlogit.data.levels import joint_levels, sort_levels
from fastlogit.data.vectors import find_codes, readable, recode

MISSING = -1  # the code of a missing value, and the lowest there is


class Coded(NamedTuple):
    codes: np.ndarray  # one for each row, as the library stores them
    present: np.ndarray  # the codes that occur
    values: list[Any]  # what each of those stands for: None for a missing value
    declared: list[Any] | None  # the levels, if the user chose their order
    has_missing: bool = False

    def levels(self, name: Any) -> list[Any]:
        """The declared levels, or else the values in sorted order."""
        return self.levels_present(name) if self.declared is None else self.declared

    def levels_present(self, name: Any) -> list[Any]:
        """The same, less those that are in no row."""
        if self.declared is None:  # an Arrow dictionary may list a value twice
            return sort_levels([value for value in dict.fromkeys(self.values) if value is not None], name)
        present = set(self.values)
        return [level for level in self.declared if level in present]

    def table(self, numbers: Any, dtype: Any) -> np.ndarray:
        """A table from `code - MISSING` to new number, given the new number of each of `values`."""
        table = np.zeros(self.present.max(initial=0) - MISSING + 1, dtype)
        table[self.present - MISSING] = numbers
        return table

    def renumbered(self, numbers: Any, dtype: Any, n_threads: int) -> np.ndarray:
        """Each row's new number, given that of each of `values`."""
        return recode(self.codes, MISSING, self.table(numbers, dtype), n_threads)

    def codes_among(self, levels: list[Any], n_threads: int) -> np.ndarray:
        """Each row's place among `levels`, matched by value, or -1."""
        places = {level: place for place, level in enumerate(levels)}
        return self.renumbered([places.get(value, -1) for value in self.values], np.int32, n_threads)


def encode(column: Column, n_threads: int, known: Container[Any] = ()) -> Coded:
    """Any column, also one of numbers, with its values taken as labels.

    If the library lists only `known` values, they all count as present, which saves a search of the rows.
    """
    series = column.series
    if series.implementation.is_pandas_like():
        codes, names = _pandas_codes(series.to_native())
    elif series.implementation.is_polars():
        series = series.alias("labels")  # Polars reads a name such as "^a$" as a pattern
        codes, names = _polars_codes(series)
    else:
        codes, names = _arrow_codes(series.to_native(), column)
    codes = readable(codes)
    declared = names if column.kind in (Kind.LISTED, Kind.RANKED) else None
    highest = int(codes.max(initial=0))
    is_known = names is not None and highest < len(names) <= len(codes) and all(map(known.__contains__, names))
    if names and is_known and codes.min() > MISSING:
        return Coded(codes, np.arange(len(names)), names, declared, None in known and None in names)
    present, rows = find_codes(codes, MISSING, highest, n_threads)
    present += MISSING
    if names is None:
        values = series[rows].to_list()
    else:
        values = [None if code == MISSING else names[code] for code in present.tolist()]
    values = [value if value == value else None for value in values]  # NaN is missing too
    return Coded(codes, present, values, declared, None in values)


# The codes, and the value of each code if the library lists them.
_Codes = tuple[np.ndarray, list[Any] | None]


def _pandas_codes(series: Any) -> _Codes:
    if series.dtype == "category":
        return series.array.codes, series.array.categories.tolist()
    codes, names = series.factorize()
    return codes, names.tolist()


def _polars_codes(series: nw.Series) -> _Codes:
    import polars as pl

    native = series.to_native()
    names = native.dtype.categories.to_list() if series.dtype == nw.Enum else None
    if series.dtype == nw.String:
        native = polars_text_as_codes([native])[0]
    elif series.dtype not in (nw.Categorical, nw.Enum):
        native = native.rank("dense")
    codes = native.to_physical()
    if codes.has_nulls():
        codes = codes.cast(pl.Int64).fill_null(MISSING)
    return codes.to_numpy(), names


def _arrow_codes(values: Any, column: Column) -> _Codes:
    import pyarrow as pa

    if not len(values) or pa.types.is_null(values.type):
        return np.full(len(values), MISSING), []
    if pa.types.is_dictionary(values.type):
        encoded = _with_one_dictionary(values, column)
    else:
        encoded = values.dictionary_encode()
    indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
    if indices.null_count:
        indices = indices.cast(pa.int64()).fill_null(MISSING)
    return indices.to_numpy(), _listed(encoded.chunk(0).dictionary)


def _with_one_dictionary(values: Any, column: Column) -> Any:
    """Arrow would join the chunks' dictionaries in order of appearance, which decides a reference level or an event."""
    import pyarrow as pa

    dictionaries = [values.chunk(0).dictionary]
    for chunk in values.chunks[1:]:
        if not chunk.dictionary.equals(dictionaries[-1]):
            dictionaries.append(chunk.dictionary)
    value_type = values.type.value_type
    if any(dictionary.null_count for dictionary in dictionaries):  # Arrow cannot join those
        values = values.cast(value_type).dictionary_encode()
    elif len(dictionaries) == 1:
        return values
    joint_type = pa.dictionary(pa.int32(), value_type)
    chunks = values.cast(joint_type).chunks
    if column.kind is not Kind.UNLISTED:
        ranked = column.kind is Kind.RANKED
        join = functools.partial(joint_levels, name=column.name, ranked=(ranked, ranked))
        levels = functools.reduce(join, (dictionary.drop_null().to_pylist() for dictionary in dictionaries))
        chunks.insert(0, pa.DictionaryArray.from_arrays(pa.array([], pa.int32()), pa.array(levels, value_type)))
    return pa.chunked_array(chunks, joint_type).unify_dictionaries()


def _listed(dictionary: Any) -> list[Any]:
    is_from_pandas = getattr(dictionary.type, "extension_name", "").startswith("pandas.")  # intervals and periods
    return dictionary.to_pandas().tolist() if is_from_pandas else dictionary.to_pylist()
