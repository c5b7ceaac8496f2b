"""The columns of pandas, Polars and Arrow tables, and which of them are factors. Every reader of tables starts here."""

import enum
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

_UNNAMED_INDEXES = "__index_level_", "__null_dask_index__"  # as pandas and Dask store them


class Kind(enum.Enum):
    """What a column's type declares. All but `VALUES` are factors."""

    VALUES = enum.auto()  # numbers, or something that a formula may turn into numbers
    TEXT = enum.auto()  # nobody declared it a factor, so its levels are checked for signs of a misread file
    UNLISTED = enum.auto()  # declared a factor, but the order in which its levels are stored is an accident
    LISTED = enum.auto()  # its levels are in an order that the user chose
    RANKED = enum.auto()  # and that order runs from low to high


class Column(NamedTuple):
    name: Any
    series: nw.Series
    kind: Kind

    @property
    def is_factor(self) -> bool:
        return self.kind is not Kind.VALUES


def is_arrow(data: Any, *classes: str) -> bool:
    """Whether `data` belongs to one of these pyarrow classes. It never imports pyarrow."""
    pa = sys.modules.get("pyarrow")
    return pa is not None and isinstance(data, tuple(getattr(pa, name) for name in classes))


def is_unnamed_index(name: str) -> bool:
    return name.startswith(_UNNAMED_INDEXES)


def standard_table(data: Any) -> Any:
    """An Arrow batch as a table, and no row labels that pandas stored as a column. Other data pass through."""
    if is_arrow(data, "RecordBatch"):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    if is_arrow(data, "Table"):
        indexes = list(filter(is_unnamed_index, data.column_names))
        return data.drop_columns(indexes) if indexes else data
    if nw.dependencies.is_polars_dataframe(data):
        indexes = list(filter(is_unnamed_index, data.columns))
        return data.drop(indexes) if indexes else data
    return data


def as_frame(data: Any) -> nw.DataFrame | None:
    """None if `data` is not a table."""
    frame = nw.from_native(standard_table(data), pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("The data are a lazy frame. Collect it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_column(values: Any, name: Any) -> Column | None:
    """None if `values` is not a series or an Arrow array."""
    if is_arrow(values, "Array"):
        values = sys.modules["pyarrow"].chunked_array([values])
    if is_arrow(values, "ChunkedArray"):
        return _arrow_column(name, values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return None
    if series.implementation.is_pandas_like():
        return _pandas_column(name, series)
    return Column(name, series, _polars_kind(series.dtype))


def read_columns(frame: nw.DataFrame, positions: Sequence[int] | None = None) -> Iterator[Column | np.ndarray]:
    """These columns, or all. Plain numbers may come as an array, since wrapping them would outweigh a small fit."""
    if positions is None:
        positions = range(frame.shape[1])
    if frame.implementation.is_polars():
        return _polars_columns(frame.to_native(), positions)
    if frame.implementation.is_pandas_like():
        return _pandas_columns(frame, positions)
    return _arrow_columns(frame.to_arrow(), positions)


def _pandas_columns(frame: nw.DataFrame, positions: Sequence[int]) -> Iterator[Column | np.ndarray]:
    named = list(frame.to_native().items())
    for position in positions:
        name, series = named[position]
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
            yield series.to_numpy()
        else:
            yield _pandas_column(name, frame.get_column(name))


def _pandas_column(name: Any, series: nw.Series) -> Column:
    native = series.to_native()
    if hasattr(native.dtype, "pyarrow_dtype"):
        import pyarrow as pa

        values = pa.array(native.array)
        return _arrow_column(name, pa.chunked_array([values]) if isinstance(values, pa.Array) else values)
    if native.dtype == "category":
        return Column(name, series, Kind.RANKED if native.dtype.ordered else Kind.LISTED)
    is_text = series.dtype == nw.String
    if is_text and native.dtype == object and len(native) and not isinstance(native.iloc[0], str):
        # narwhals looks only at the first values, and takes them for text if they are all missing.
        is_text = all(isinstance(value, str) for value in native.dropna().iloc[:1])
    return Column(name, series, Kind.TEXT if is_text else Kind.VALUES)


def _polars_columns(frame: Any, positions: Sequence[int]) -> Iterator[Column | np.ndarray]:
    import polars as pl

    every = frame.get_columns()
    text = {position: every[position] for position in positions if every[position].dtype == pl.String}
    coded = dict(zip(text, polars_text_as_codes(list(text.values()))))
    for position in positions:
        native = every[position]
        if position in coded:
            yield Column(native.name, nw.from_native(coded[position], series_only=True), Kind.TEXT)
        elif native.dtype.is_float() and native.n_chunks() == 1 and not native.has_nulls():
            yield native.to_numpy()
        else:
            series = nw.from_native(native, series_only=True)
            yield Column(native.name, series, _polars_kind(series.dtype))


def polars_text_as_codes(text: list[Any]) -> list[Any]:
    """Encode several series in parallel, and leave Polars' global categories alone."""
    import polars as pl

    if not text:
        return []
    if not hasattr(pl, "Categories"):
        raise ImportError(f"Text columns need Polars 1.32 or later, but this is {pl.__version__}. Upgrade it.")
    frame = pl.DataFrame({str(number): series for number, series in enumerate(text)})
    return frame.cast({name: pl.Categorical(pl.Categories.random()) for name in frame.columns}).get_columns()


def _polars_kind(dtype: Any) -> Kind:
    if dtype == nw.Enum:
        return Kind.RANKED
    if dtype == nw.Categorical:
        return Kind.UNLISTED
    return Kind.TEXT if dtype == nw.String else Kind.VALUES


def pandas_columns_in(schema: Any) -> dict[str, Mapping[str, Any]]:
    """What pandas recorded of each column, if it wrote this Arrow schema."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {column.get("field_name", column["name"]): column for column in columns}


def pandas_categoricals(schema: Any) -> set[str]:
    """Parquet stores a categorical of numbers as plain numbers, so only this record shows that it is a factor."""
    if b"categorical" not in (schema.metadata or {}).get(b"pandas", b""):  # quicker than parsing it
        return set()
    return {name for name, column in pandas_columns_in(schema).items() if column["pandas_type"] == "categorical"}


def has_lost_its_order(table: Any, name: str) -> bool:
    """Whether pandas wrote this column as a categorical of text, whose levels then became the names of folders."""
    if not is_arrow(table, "Table") or name not in pandas_categoricals(table.schema) or name not in table.column_names:
        return False
    return str(table.field(name).type) == "string"


def _arrow_columns(table: Any, positions: Sequence[int]) -> Iterator[Column]:
    categoricals = pandas_categoricals(table.schema)
    for position in positions:
        name = table.field(position).name
        yield _arrow_column(name, table.column(position), name in categoricals)


def _arrow_column(name: Any, values: Any, was_categorical: bool = False) -> Column:
    """Most writers fill a dictionary in order of appearance, so its order counts only if something vouches for it."""
    import pyarrow as pa

    series = nw.from_native(without_views(values), series_only=True)
    if not pa.types.is_dictionary(values.type):
        plain_kind = Kind.TEXT if series.dtype == nw.String else Kind.VALUES
        return Column(name, series, Kind.UNLISTED if was_categorical else plain_kind)
    if values.type.ordered:
        return Column(name, series, Kind.RANKED)
    return Column(name, series, Kind.LISTED if was_categorical else Kind.UNLISTED)


def without_views(values: Any) -> Any:
    """A chunked array with string views, as Polars gives them, stored as plain text. Few Arrow functions take views."""
    import pyarrow as pa

    kind = values.type
    if kind == pa.string_view():
        return values.cast(pa.large_string())
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return values.cast(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    return values


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """A copy of some rows of any table."""
    table = standard_table(table)
    if not is_arrow(table, "Table"):
        return nw.from_native(table)[rows].to_native()
    columns = [without_views(column).take(rows) for column in table.columns]
    return type(table).from_arrays(columns, table.column_names, metadata=table.schema.metadata)
