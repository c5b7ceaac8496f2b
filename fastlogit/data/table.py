"""pandas, Polars and Arrow tables. Numeric columns are read in place, and the others become codes."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Container
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastlogit.data.amounts import first_word
from fastlogit.data.categorical import MISSING, Coded, encode
from fastlogit.data.dense import ColumnMajor, Pieces, dense_part, is_plain
from fastlogit.data.design import Design
from fastlogit.data.frames import Column, Kind, pandas_categoricals, read_columns
from fastlogit.data.levels import mixed_types_error
from fastlogit.data.nullable import Nullable, as_arrow_numbers
from fastlogit.data.part import Part
from fastlogit.data.schema import Schema
from fastlogit.data.sparse import Codes
from fastlogit.kernels import vectors
from fastlogit.kernels.program import Program, by_row

_FEW_ROWS = 1000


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
    nullable: dict[int, Any] = {}
    coded: dict[int, Coded] = {}
    text_columns = set()
    for position, column in enumerate(read_columns(frame)):
        was_factor = fitted is not None and position in fitted.levels
        if isinstance(column, np.ndarray):
            if not was_factor:
                numeric[position] = [column]  # a pass will find any NaN
                continue
            column = Column(names[position], frame[:, position], Kind.VALUES)
        if not was_factor and not column.is_factor:
            is_worth_sharing = len(frame) > _FEW_ROWS and column.series.null_count()
            if is_worth_sharing and (shared := as_arrow_numbers(column.series)) is not None:
                nullable[position] = shared
            else:
                numeric[position] = _numeric_pieces(column)
            continue
        codes = _as_codes(column, n_threads, () if fitted is None else fitted.level_numbers.get(position, ()))
        if fitted is not None and not was_factor:
            if codes.values != [None]:
                raise labels_for_numbers_error(column.name, [value for value in codes.values if value is not None])
            numeric[position] = [np.full(len(frame), np.nan)]  # with no value, a column may have any type
            continue
        coded[position] = codes
        if column.kind is Kind.TEXT:
            text_columns.add(position)
    schema = fitted or _schema(names, coded, frozenset(text_columns))
    parts, positions = _numeric_parts(numeric)
    if nullable:
        parts.append(Nullable(list(nullable.values())))
    if coded:
        parts.append(_codes_part(coded, schema, open_columns, len(frame), n_threads))
    spans = [schema.spans[position] for position in [*positions, *nullable, *coded]]
    order = np.concatenate([np.arange(span.start, span.stop) for span in [range(0), *spans]])
    in_order = np.array_equal(order, np.arange(len(order)))
    return Design(parts, len(frame), None if in_order else order, schema.name_of), schema


def _as_codes(column: Column, n_threads: int, known: Container[Any]) -> Coded:
    """At prediction, a column that was a factor in the fit may come with any type."""
    if not column.series.dtype.is_nested():
        with contextlib.suppress(TypeError):  # objects that cannot be hashed, such as lists
            return encode(column, n_threads, known)
    raise mixed_types_error(column.series.to_list(), column.name)


def single_array(frame: nw.DataFrame) -> np.ndarray | None:
    """The array behind a pandas frame that has only one, in whichever order it is stored."""
    native = frame.to_native()
    if not frame.implementation.is_pandas() or native.empty:
        return None
    if not all(isinstance(kind, np.dtype) for kind in native.dtypes.tolist()):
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
    if frame.implementation.is_pyarrow() and not pandas_categoricals(native.schema):
        kinds = {str(kind) for kind in set(native.schema.types)}
        if kinds in ({"double"}, {"float"}):
            return native.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True).to_numpy()
    return None


def labels_for_numbers_error(name: Any, labels: list[Any]) -> ValueError:
    example = f", such as {first_word(labels) or labels[0]!r}" if labels else ""
    return ValueError(f"Column {name!r} holds labels{example}, but it was numeric when the model was fitted.")


def _numeric_pieces(column: Column) -> list[np.ndarray]:
    name, series, _ = column
    dtype = series.dtype
    native = series.to_native()
    library = series.implementation
    if library.is_pandas_like() and hasattr(native.dtype, "fill_value"):
        raise ValueError(f"Column {name!r} is sparse. Pass X.sparse.to_coo(), or make the column dense.")
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.String, nw.Unknown)):
        raise ValueError(f"Column {name!r} has type {dtype}, which cannot be used. Convert it to numbers or labels.")
    has_nulls = series.null_count() > 0
    if dtype in (nw.Object, nw.String, nw.Unknown, nw.Decimal, nw.Int128, nw.UInt128):
        if not has_nulls:
            return [_objects_as_numbers(series.to_list(), name)]
        is_present = ~series.is_null().to_numpy()
        values = np.full(len(series), np.nan)
        values[is_present] = _objects_as_numbers(list(itertools.compress(series.to_list(), is_present)), name)
        return [values]
    if has_nulls:  # kernels know a gap only as NaN, so this column is copied
        if library.is_pandas_like():
            return [native.to_numpy(np.float32 if dtype == nw.Float32 else np.float64, na_value=np.nan)]
        return [(series.cast(nw.Float64) if dtype == nw.Boolean else series).to_numpy()]
    if library.is_polars() or library.is_pyarrow():
        n_pieces = native.n_chunks() if library.is_polars() else native.num_chunks
        if n_pieces > 8 + len(series) // _FEW_ROWS:  # tiny pieces cost more to list than to join
            return [native.to_numpy()]
    if library.is_polars():
        return [piece.to_numpy() for piece in native.get_chunks() if len(piece)] or [np.empty(0)]
    if library.is_pyarrow():
        return [piece.to_numpy(zero_copy_only=False) for piece in native.chunks if len(piece)] or [np.empty(0)]
    return [series.to_numpy()]


def _objects_as_numbers(values: list[Any], name: Any) -> np.ndarray:
    try:
        if not any(isinstance(value, str | bytes) for value in values):
            return np.fromiter(map(float, values), np.float64, len(values))
    except (TypeError, ValueError):
        pass
    raise mixed_types_error(values, name)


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


def _schema(names: list[Any], coded: dict[int, Coded], text_columns: frozenset[int]) -> Schema:
    levels = {position: column.levels(names[position]) for position, column in coded.items()}
    for position, column in coded.items():
        if column.has_missing:
            levels[position] = [*(level for level in levels[position] if level is not None and level == level), None]
    schema = Schema(names, levels, text_columns=text_columns)
    schema.check_levels()
    for position, column in coded.items():
        if len(column.present) < len(levels[position]):
            present = set(column.values)
            schema.empty_levels[position] = [i for i, level in enumerate(levels[position]) if level not in present]
    return schema


def _codes_part(
    coded: dict[int, Coded], schema: Schema, open_columns: Collection[int], n_rows: int, n_threads: int
) -> Codes:
    n_levels = sum(map(len, schema.levels.values()))
    codes = np.empty((n_rows, len(coded)), np.uint16 if n_levels < 2**16 else np.uint32)
    program = Program(n_rows, 0.5 * len(coded))
    first = 0
    for slot, (position, column) in enumerate(coded.items()):
        numbers = schema.match(position, column.values, allow_unseen=position in open_columns)
        # An unseen level points just past the last column, where the coefficient is zero.
        table = column.table(np.where(numbers < 0, n_levels, first + numbers), codes.dtype)
        program.add(vectors.recode, by_row(column.codes), MISSING, table, by_row(codes).skip(slot), len(coded))
        first += len(schema.levels[position])
    program.run(n_threads)
    return Codes(codes, n_levels)
