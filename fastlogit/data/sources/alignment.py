"""Cut the response and the weights where a Dask collection's partitions end."""

import functools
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
    own, theirs = task_names(values), task_names(X)
    check_same_shuffles(name, own, theirs)
    if not dask.is_dask_collection(values):
        return _cut_in_memory(name, values, lengths())
    pieces = _cut_collection(name, values, X, len(parts), lengths)
    if isinstance(X, da.Array) or isinstance(values, da.Array):
        return pieces
    check = dask.delayed(functools.partial(with_same_index, name, not own.isdisjoint(theirs)), "fastlogit-pair")
    return list(map(check, parts, pieces))


def _cut_in_memory(name: str, values: Any, lengths: Sequence[int]) -> list[Any]:
    values = values if hasattr(values, "shape") else np.asarray(values)
    check_length(values, name, sum(lengths))
    ends = np.cumsum(lengths).tolist()
    return [dask.delayed(slice_rows(values, *span), traverse=False) for span in zip([0, *ends], ends)]


def _cut_collection(name: str, values: Any, X: Any, n_parts: int, lengths: Callable[[], Sequence[int]]) -> list[Any]:
    if isinstance(values, da.Array) and values.ndim == 2:
        values = whole_rows(values)
    parts, own, theirs = _parts_of(values), known_lengths(values), known_lengths(X)
    if len(parts) == n_parts and (own is None or theirs is None or own == theirs):
        return parts
    own = _lengths_of(values, parts)
    check_length(range(sum(own)), name, sum(lengths()))
    return _recut(parts, own, lengths())


def _recut(parts: list[Any], lengths: Sequence[int], wanted: Sequence[int]) -> list[Any]:
    """Dask's `rechunk` serves only arrays, which would lose a series' declared categories."""
    starts, ends, pieces = np.cumsum([0, *lengths]), np.cumsum(wanted).tolist(), []
    for low, high in zip([0, *ends], ends):
        first = min(int(np.searchsorted(starts, low, "right")), len(parts)) - 1
        last = max(int(np.searchsorted(starts, high, "left")), first + 1)
        shift = int(starts[first])
        pieces.append(dask.delayed(_join)(low - shift, high - shift, *parts[first:last]))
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
