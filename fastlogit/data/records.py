"""Records, and tables of a few rows. They are read value by value, which beats setting up to read columns."""

import decimal
import math
import numbers
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from fastlogit.data.design import Design, nonfinite_error
from fastlogit.data.frames import is_arrow
from fastlogit.data.gaps import Gaps
from fastlogit.data.schema import Schema
from fastlogit.data.sparse import Csr
from fastlogit.data.table import labels_for_numbers_error

_PLAIN_NUMBERS = frozenset({float, int, bool})
_NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefd")
_LARGEST_FLOAT = sys.float_info.max


class Entries(NamedTuple):
    """Rows of a design. Each has an entry for each of the table's columns, and then one for each indicator."""

    values: np.ndarray
    columns: np.ndarray  # the design column of each value

    def design(self, n_columns: int) -> Design:
        n_rows, width = self.values.shape
        return Design(
            [Csr(np.arange(n_rows + 1) * width, self.columns.ravel(), self.values.ravel(), n_columns)], n_rows
        )


def as_records(X: Any) -> Sequence[Any] | None:
    """None unless X is a record or a list of them."""
    if isinstance(X, str | bytes) and X.lstrip()[:1] in ("{", "[", b"{", b"["):
        raise TypeError("X is text. If it is JSON, pass json.loads(X).")
    if isinstance(X, list | tuple):
        if not X:
            raise ValueError("X is an empty list, but at least one sample is required.")
        return X if isinstance(X[0], dict | Mapping) else None
    return [X] if isinstance(X, dict | Mapping) and not scipy.sparse.issparse(X) else None  # a DOK matrix is a dict


def record_rows(records: Sequence[Any], names: list[Any]) -> Iterable[list[Any]]:
    """Each record's values, in the order of `names`."""
    for number, record in enumerate(records):
        if not isinstance(record, dict | Mapping):
            raise TypeError(f"Record {number} is a {type(record).__name__}, but each must be a dict.")
        # A defaultdict would make a value up, and keep it.
        values = record if type(record) is dict else dict(record)
        try:
            yield [values[name] for name in names]
        except KeyError:
            absent = [name for name in names if name not in record]
            raise ValueError(
                f"Record {number} lacks {', '.join(map(repr, absent[:10]))}. It has {list(record)!r:.300}. "
                "For a missing value, give None."
            ) from None


def has_columns(X: Any, names: list[Any]) -> bool:
    """Whether X is a pandas, Polars or Arrow table with just these columns, in this order."""
    if nw.dependencies.is_pandas_dataframe(X):
        return X.columns.tolist() == names
    if nw.dependencies.is_polars_dataframe(X):
        return X.columns == names
    return is_arrow(X, "Table", "RecordBatch") and X.schema.names == names


def table_rows(table: Any) -> Iterable[Sequence[Any]]:
    """The values in each row of such a table."""
    if nw.dependencies.is_pandas_dataframe(table):
        # One row is far quicker by position. But if it comes as numbers, a long integer may have been rounded.
        if len(table) == 1 and (row := table.iloc[0]).dtype.kind == "O":
            return [[value.item() if type(value) in _NUMPY_NUMBERS else value for value in row.tolist()]]
        return table.to_numpy(object).tolist()
    if nw.dependencies.is_polars_dataframe(table):
        return table.rows()
    return zip(*(column.to_pylist() for column in table.columns))


def encode_rows(
    rows: Iterable[Sequence[Any]], schema: Schema, gaps: Gaps | None, open_columns: Collection[int]
) -> Entries:
    """Only `open_columns` may hold a new level, and a number may be missing only if there are `gaps`."""
    all_values: list[Any] = []
    all_columns: list[int] = []
    indicators = [0.0] * len(schema.flagged)
    for row in rows:
        values = [*row, *indicators]
        columns = schema.first_columns.copy()
        for position, known in schema.level_numbers.items():
            try:
                number = known[values[position]]
            except (KeyError, TypeError):
                number = _match_level(values[position], schema, position, position in open_columns)
            if number >= 0:
                values[position] = 1.0
                columns[position] += number
            else:
                values[position] = 0.0
        for position in schema.numeric_positions:
            value = values[position]
            if type(value) in _PLAIN_NUMBERS and abs(value) <= _LARGEST_FLOAT:
                continue
            values[position] = _as_number(value, schema.names[position])
            if values[position] is None:
                if gaps is None:
                    raise nonfinite_error(repr(schema.names[position]))
                values[position] = gaps.fill[columns[position]]
                if (indicator := schema.indicator_numbers.get(columns[position])) is not None:
                    values[len(row) + indicator] = 1.0
        all_values += values
        all_columns += columns
    shape = -1, len(schema.first_columns)
    return Entries(np.array(all_values, np.float64).reshape(shape), np.array(all_columns, np.int64).reshape(shape))


def _is_missing(value: Any) -> bool:
    if value is None:
        return True
    if isinstance(value, float | np.floating | decimal.Decimal):
        return math.isnan(value)
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def _match_level(value: Any, schema: Schema, position: int, allow_unseen: bool) -> int:
    try:
        hash(value)
    except TypeError:
        raise _not_one_value_error(value, schema.names[position]) from None
    return int(schema.match(position, [None if _is_missing(value) else value], allow_unseen)[0])


def _as_number(value: Any, name: Any) -> float | None:
    """None if it is missing."""
    if not isinstance(value, int):
        if _is_missing(value):
            return None
        if isinstance(value, str | bytes):
            raise labels_for_numbers_error(name, [value])
        if not isinstance(value, numbers.Real | np.bool_ | decimal.Decimal) or isinstance(value, np.timedelta64):
            raise _not_one_value_error(value, name)
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if math.isinf(number):
        raise nonfinite_error(repr(name), infinite=True)
    return number


def _not_one_value_error(value: Any, name: Any) -> ValueError:
    return ValueError(
        f"{name!r} holds {value!r:.40}, a {type(value).__name__}, where one number or level is needed. "
        "For several rows, pass a list of records or a table."
    )
