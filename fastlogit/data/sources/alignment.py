"""Cut the response and the weights where a Dask collection's partitions end."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastlogit.data.sources.pairing import check_same_shuffles, task_names, with_same_index
from fastlogit.data.sources.source import count_rows
from fastlogit.data.vectors import check_length


def whole_rows(X: Any) -> Any:
    """A collection whose partitions each hold all the columns."""
    if not hasattr(type(X), "ndim"):
        raise TypeError(f"X must be a Dask array or data frame; got {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead. For a single feature, pass X[:, None].")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def _parts_of(collection: Any, optimize: bool = False) -> list[Any]:
    parts = collection.to_delayed(optimize_graph=optimize)
    return parts.ravel().tolist() if isinstance(parts, np.ndarray) else list(parts)


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    known = isinstance(collection, da.Array) and not math.isnan(collection.shape[0])
    return collection.chunks[0] if known else None


def _lengths_of(collection: Any, parts: list[Any]) -> tuple[int, ...]:
    """The rows in each partition. Unless they are known, this reads the collection."""
    return known_lengths(collection) or dask.compute(*map(dask.delayed(count_rows), parts))


def aligned(X: Any, vectors: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Each partition of X, with its piece of each vector."""
    # Optimised one by one, collections would no longer share their tasks, and each would get its own shuffle.
    parts = _parts_of(X, optimize=not any(map(dask.is_dask_collection, vectors.values())))
    lengths = functools.cache(functools.partial(_lengths_of, X, parts))
    pieces = (_paired(name, values, X, parts, lengths) for name, values in vectors.items())
    return list(zip(parts, *pieces, strict=True))


def _paired(name: str, values: Any, X: Any, parts: list[Any], lengths: Callable[[], Sequence[int]]) -> list[Any]:
    if np.isscalar(values):
        return [values] * len(parts)
    own_tasks = task_names(values)
    X_tasks = task_names(X)
    check_same_shuffles(name, own_tasks, X_tasks)
    if not dask.is_dask_collection(values):
        return _cut_in_memory(name, values, lengths())
    pieces = _cut_collection(name, values, X, len(parts), lengths)
    if isinstance(X, da.Array) or isinstance(values, da.Array):
        return pieces
    related = not own_tasks.isdisjoint(X_tasks)
    check = dask.delayed(functools.partial(with_same_index, name, related), "fastlogit-pair")
    return list(map(check, parts, pieces))


def _cut_in_memory(name: str, values: Any, lengths: Sequence[int]) -> list[Any]:
    values = values if hasattr(values, "shape") else np.asarray(values)
    check_length(values, name, sum(lengths))
    return [dask.delayed(slice_rows(values, *span), traverse=False) for span in _spans(lengths)]


def _spans(lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Where each part starts and stops, in Python's integers: NumPy 1's have 32 bits on Windows."""
    return list(itertools.pairwise(itertools.accumulate(lengths, initial=0)))


def _cut_collection(name: str, values: Any, X: Any, n_parts: int, lengths: Callable[[], Sequence[int]]) -> list[Any]:
    if isinstance(values, da.Array) and values.ndim == 2:
        values = whole_rows(values)
    parts = _parts_of(values)
    own = known_lengths(values)
    theirs = known_lengths(X)
    if len(parts) == n_parts and (own is None or theirs is None or own == theirs):
        return parts
    own = _lengths_of(values, parts)
    check_length(range(sum(own)), name, sum(lengths()))
    return _recut(parts, own, lengths())


def _recut(parts: list[Any], lengths: Sequence[int], wanted: Sequence[int]) -> list[Any]:
    """Dask's `rechunk` serves only arrays, which would lose a series' declared categories."""
    starts = [start for start, _ in _spans(lengths)]
    pieces = []
    for low, high in _spans(wanted):
        first = bisect.bisect_right(starts, low) - 1
        last = max(bisect.bisect_left(starts, high), first + 1)  # even an empty piece takes its type from a part
        pieces.append(dask.delayed(_join)(low - starts[first], high - starts[first], *parts[first:last]))
    return pieces


def _join(start: int, stop: int, *parts: Any) -> Any:
    if len(parts) == 1:
        return slice_rows(parts[0], start, stop)
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[start:stop]
    import pandas as pd

    return pd.concat(parts).iloc[start:stop]


def slice_rows(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]
