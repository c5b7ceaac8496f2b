"""pandas, Polars and Arrow tables. Numeric columns are read in place, and the others become codes."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastlogit.data.categorical import Coded, encode, text_as_codes
from fastlogit.data.dense import ColumnMajor, Pieces, dense_part, is_plain
from fastlogit.data.design import Design, nonfinite_error
from fastlogit.data.part import Part
from fastlogit.data.schema import Schema
from fastlogit.data.sparse import Codes
from fastlogit.kernels import vectors
from fastlogit.kernels.program import Program, by_row

_FEW_ROWS = 1000
_LABELS = (nw.String, nw.Categorical, nw.Enum)


def as_frame(X: Any) -> nw.DataFrame | None:
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def table_design(
    frame: nw.DataFrame, n_threads: int, fitted: Schema | None = None, open_columns: Collection[int] = ()
) -> tuple[Design, Schema]:
    """With a `fitted` schema, match levels to it by value; only `open_columns` may hold new ones."""
    names = list(frame.columns)
    if fitted is not None and len(names) != len(fitted.names):
        raise ValueError(f"X has {len(names)} columns, but the model was fitted on {len(fitted.names)}.")
    if fitted is not None and names != fitted.names and set(names) == set(fitted.names):
        raise ValueError("The feature names should match those that were passed during fit, in the same order.")
    if not (fitted and fitted.levels) and (block := _as_one_array(frame)) is not None:
        return Design([dense_part(block)], len(frame), name_of=names.__getitem__), fitted or Schema(names)
    numeric: dict[int, list[np.ndarray]] = {}
    coded: dict[int, Coded] = {}
    for position, column in enumerate(_columns(frame)):
        was_categorical = fitted is not None and position in fitted.levels
        if isinstance(column, np.ndarray) and not was_categorical:
            numeric[position] = [column]  # a pass will find any NaN
            continue
        series: Any = frame[:, position] if isinstance(column, np.ndarray) else column
        if was_categorical or (fitted is None and series.dtype in _LABELS):
            coded[position] = _codes(series, n_threads)
        elif series.dtype in _LABELS and series.null_count():
            raise nonfinite_error(repr(series.name))
        elif series.dtype in _LABELS:
            raise ValueError(f"Column {series.name!r} holds labels, but it was numeric when the model was fitted.")
        else:
            numeric[position] = _numeric_pieces(series)
    schema = fitted or _schema(names, coded)
    parts, positions = _numeric_parts(numeric)
    if coded:
        parts.append(_codes_part(coded, schema, open_columns, len(frame), n_threads))
    spans = [schema.spans[position] for position in [*positions, *coded]]
    order = np.concatenate([np.arange(span.start, span.stop) for span in [range(0), *spans]])
    in_order = np.array_equal(order, np.arange(len(order)))
    return Design(parts, len(frame), None if in_order else order, schema.name_of), schema


def single_array(frame: nw.DataFrame) -> np.ndarray | None:
    """The array behind a pandas frame that has only one, in whichever order it is stored."""
    native = frame.to_native()
    if not frame.implementation.is_pandas() or native.empty:
        return None
    corner = native.iloc[:1].to_numpy()
    if corner.dtype.kind in "biuf" and corner.itemsize <= 8 and np.may_share_memory(corner, native.iloc[:1].to_numpy()):
        return native.to_numpy()
    return None


def _as_one_array(frame: nw.DataFrame) -> np.ndarray | None:
    """With few rows, copying a table of numbers costs less than visiting each column."""
    if (array := single_array(frame)) is not None:
        return array
    if not 0 < len(frame) <= _FEW_ROWS:
        return None
    native = frame.to_native()
    if frame.implementation.is_pandas():
        kinds = set(native.dtypes.tolist())
        if kinds and all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
            return native.to_numpy(np.float32 if kinds == {np.dtype(np.float32)} else np.float64)
    if frame.implementation.is_polars():
        kinds = {kind.__name__ for kind in set(map(type, native.dtypes))}
        return native.to_numpy() if kinds in ({"Float64"}, {"Float32"}) else None
    if frame.implementation.is_pyarrow() and {str(kind) for kind in set(native.schema.types)} in (
        {"double"},
        {"float"},
    ):
        return native.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True).to_numpy()
    return None


def _columns(frame: nw.DataFrame) -> Iterator[Any]:
    """Each column as a series; or as an array, if it is held so. Wrapping those would outweigh a small fit."""
    if frame.implementation.is_polars():
        for series in text_as_codes(frame.to_native()).iter_columns():
            plain = series.dtype.is_float() and series.n_chunks() == 1 and not series.has_nulls()
            yield series.to_numpy() if plain else nw.from_native(series, series_only=True)
        return
    if not frame.implementation.is_pandas():
        yield from frame.iter_columns()
        return
    for _, series in frame.to_native().items():
        plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
        yield series.to_numpy() if plain else nw.from_native(series, series_only=True)


def _codes(series: nw.Series, n_threads: int) -> Coded:
    coded = encode(series, n_threads)
    if coded is None:
        raise nonfinite_error(repr(series.name))
    if coded.declared is None and series.dtype == nw.String and not all(type(v) is str for v in coded.values):
        raise ValueError(f"Column {series.name!r} mixes text with other values. Make it all text or all numbers.")
    return coded


def _numeric_pieces(series: nw.Series) -> list[np.ndarray]:
    dtype, native, library = series.dtype, series.to_native(), series.implementation
    if library.is_pandas_like() and hasattr(native.dtype, "fill_value"):
        raise ValueError(f"Column {series.name!r} is sparse. Pass X.sparse.to_coo(), or make the column dense.")
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
        raise ValueError(
            f"Column {series.name!r} has type {dtype}, which cannot be used. Convert it to numbers or labels."
        )
    if series.null_count():
        raise nonfinite_error(repr(series.name))
    if dtype in (nw.Object, nw.Unknown, nw.Decimal, nw.Int128, nw.UInt128):
        return [_objects_as_numbers(series)]
    if library.is_polars() or library.is_pyarrow():
        n_pieces = native.n_chunks() if library.is_polars() else native.num_chunks
        if n_pieces > 8 + len(series) // _FEW_ROWS:  # tiny pieces cost more to list than to join
            return [native.to_numpy()]
    if library.is_polars():
        return [piece.to_numpy() for piece in native.get_chunks() if len(piece)] or [np.empty(0)]
    if library.is_pyarrow():
        return [piece.to_numpy(zero_copy_only=False) for piece in native.chunks if len(piece)] or [np.empty(0)]
    return [series.to_numpy()]


def _objects_as_numbers(series: nw.Series) -> np.ndarray:
    values = series.to_list()
    try:
        if not any(isinstance(value, str | bytes) for value in values):
            return np.fromiter(map(float, values), np.float64, len(values))
    except (TypeError, ValueError):
        pass
    kinds = ", ".join(sorted({type(value).__name__ for value in values}))
    raise ValueError(f"Column {series.name!r} holds values of type {kinds}. Make it all text or all numbers.")


def _numeric_parts(numeric: dict[int, list[np.ndarray]]) -> tuple[list[Part], list[int]]:
    """Group the columns by how they are stored. Also return their positions, in the parts' order."""
    groups: dict[Any, dict[int, list[np.ndarray]]] = defaultdict(dict)
    for position, pieces in numeric.items():
        if pieces[0].dtype == bool:
            pieces = [piece.view(np.uint8) for piece in pieces]
        if is_plain(pieces[0].dtype) and pieces[0].flags.c_contiguous:
            groups[pieces[0].dtype, len(pieces) > 1][position] = pieces
        elif len(pieces) == 1 and pieces[0].itemsize <= 8:
            groups[position][position] = pieces
        else:
            groups[np.dtype(np.float64), False][position] = [np.concatenate(pieces, dtype=np.float64)]
    parts: list[Part] = []
    for key, members in groups.items():
        columns = list(members.values())
        if isinstance(key, int):
            parts.append(dense_part(columns[0][0][:, None]))
        else:
            parts.append(Pieces(columns) if key[1] else ColumnMajor.of_columns([pieces[0] for pieces in columns]))
    return parts, [position for members in groups.values() for position in members]


def _schema(names: list[Any], coded: dict[int, Coded]) -> Schema:
    schema = Schema(names, {position: column.levels() for position, column in coded.items()})
    for position, column in coded.items():
        if len(column.present) < len(schema.levels[position]):
            schema.empty_levels[position] = np.setdiff1d(range(len(schema.levels[position])), column.present).tolist()
    return schema


def _codes_part(
    coded: dict[int, Coded], schema: Schema, open_columns: Collection[int], n_rows: int, n_threads: int
) -> Codes:
    n_levels = sum(map(len, schema.levels.values()))
    codes = np.empty((n_rows, len(coded)), np.uint16 if n_levels < 2**16 else np.uint32)
    program, first = Program(n_rows, 0.5 * len(coded)), 0
    for slot, (position, column) in enumerate(coded.items()):
        numbers = schema.match(position, column.values)
        if position not in open_columns and (numbers < 0).any():
            raise ValueError(
                f"Column {schema.names[position]!r} has the level {column.values[numbers.argmin()]!r}, which the "
                "fit did not see. Without a penalty there is no estimate for it."
            )
        # An unseen level points just past the last column, where the coefficient is zero.
        table = column.table(np.where(numbers < 0, n_levels, first + numbers), codes.dtype)
        program.add(vectors.recode, by_row(column.codes), 0, table, by_row(codes).skip(slot), len(coded))
        first += len(schema.levels[position])
    program.run(n_threads)
    return Codes(codes, n_levels)
