"""A number that changes if any value in a batch does, but not if whole rows change places."""

import functools
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.dense import is_plain
from fastlogit.data.sparse import sparse_part
from fastlogit.data.vectors import as_array, readable
from fastlogit.kernels import hashing
from fastlogit.kernels.program import Program, by_row


def fingerprint(items: Mapping[str, Any], n_threads: int) -> int:
    """`items` holds arrays, sparse matrices, tables and series that belong to the same rows."""
    blocks = []
    layout = []
    for name, item in items.items():
        names, own = _read(item, n_threads)
        blocks += own
        # How a table is split into blocks depends on its storage, which may differ from read to read.
        shape = [block.shape for block in own] if names is None else len(item)
        layout.append((name, names, shape))
    lengths = {block.shape[0] for block in blocks}
    # Kernels must not see blocks of unequal length. The layout alone then tells the batch from any sound one.
    total = _sum_of_hashes(blocks, lengths.pop(), n_threads) if len(lengths) == 1 else 0
    return total ^ _checksum(layout)


def _sum_of_hashes(blocks: list[Any], n_rows: int, n_threads: int) -> int:
    width = sum(block.shape[1] for block in blocks)
    keys = _keys(width)
    hashes = np.zeros(n_rows, np.uint64)
    program = Program(n_rows, 1 + 0.3 * sum(block.size for block in blocks) / max(n_rows, 1))
    first = 0
    for block in blocks:
        _add_block(program, block, keys[first:], hashes, n_threads)
        first += block.shape[1]
    program.add(hashing.scramble, keys[first:], by_row(hashes))
    program.run(n_threads)
    return int(hashes.sum())


@functools.lru_cache(maxsize=1)
def _keys(n_columns: int) -> np.ndarray:
    """An odd number for each column, and two to spare."""
    return np.random.PCG64(0).random_raw(n_columns + 2) | np.uint64(1)


def _add_block(program: Program, block: Any, keys: np.ndarray, hashes: np.ndarray, n_threads: int) -> None:
    if scipy.sparse.issparse(block):
        program.add(hashing.add_sparse_rows, *sparse_part(block, n_threads).block(), keys, by_row(hashes))
    elif block.shape[1] == 1 or block.flags.f_contiguous:
        for j, column in enumerate(block.T):
            program.add(hashing.add_column, by_row(readable(column)), keys[j:], by_row(hashes))
    else:
        rows = block if is_plain(block.dtype) and block.flags.c_contiguous else readable(block)
        program.add(hashing.add_rows, by_row(rows), rows.shape[1], rows.shape[1], keys, by_row(hashes))


def _read(item: Any, n_threads: int) -> tuple[list[Any] | None, list[Any]]:
    """A table's column names, and the item as matrices of numbers."""
    if scipy.sparse.issparse(item):
        return None, [item]
    if not isinstance(item, np.ndarray | list | tuple) and not np.isscalar(item):
        from fastlogit.data.frames import as_column, as_frame  # loads narwhals

        if (column := as_column(item, None)) is not None:
            return None, [_column_block(column, n_threads)]
        if (frame := as_frame(item)) is not None:
            return list(frame.columns), list(_table_blocks(frame, n_threads))
    array = np.asarray(item)
    return None, [_as_block(array)] if array.ndim else []


def _table_blocks(frame: Any, n_threads: int) -> Iterator[np.ndarray]:
    from fastlogit.data.frames import read_columns
    from fastlogit.data.table import single_array

    if (block := single_array(frame)) is not None:
        yield block
    else:
        yield from (_column_block(column, n_threads) for column in read_columns(frame))


def _column_block(column: Any, n_threads: int) -> np.ndarray:
    from fastlogit.data.categorical import encode

    if isinstance(column, np.ndarray):
        return _as_block(column)
    if not column.is_factor:
        return _as_block(as_array(column.series.to_native()))
    coded = encode(column, n_threads)
    return coded.renumbered(list(map(_checksum, coded.values)), np.float64, n_threads)[:, None]


def _as_block(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "mM":
        array = array.view(np.int64)
    elif array.dtype.kind in "SU":
        character = np.uint8 if array.dtype.kind == "S" else np.uint32
        array = np.ascontiguousarray(array).view(character).reshape(len(array), -1)
    elif array.dtype.kind not in "biuf":
        values = array.ravel().tolist()
        checksums = {value: _number_for(value) for value in set(values)}
        array = np.fromiter(map(checksums.__getitem__, values), np.float64, len(values)).reshape(array.shape)
    return array.reshape(len(array), -1) if array.size else np.empty((len(array), 0))


def _number_for(value: Any) -> float:
    return float(value) if isinstance(value, int | float | np.number) else _checksum(value)


def _checksum(value: Any) -> int:
    """Python's own `hash` of text differs from one process to the next."""
    return zlib.crc32(ascii(value).encode())
