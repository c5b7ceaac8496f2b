"""Cut the response and the weights where a Dask collection's partitions end."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastlogit.data.sources.source import count_rows
from fastlogit.data.vectors import check_length


def whole_rows(X: Any) -> Any:
    """A collection whose partitions each hold all the columns."""
    if not hasattr(type(X), "ndim"):
        raise TypeError(f"X must be a Dask array or data frame; got {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead. For a single feature, pass X[:, None].")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def parts_of(collection: Any) -> list[Any]:
    parts = collection.to_delayed()
    return parts.ravel().tolist() if isinstance(parts, np.ndarray) else list(parts)


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    known = isinstance(collection, da.Array) and not math.isnan(collection.shape[0])
    return collection.chunks[0] if known else None


def lengths_of(collection: Any) -> tuple[int, ...]:
    """The rows in each partition. Unless they are known, this reads the collection."""
    return known_lengths(collection) or dask.compute(*map(dask.delayed(count_rows), parts_of(collection)))


def aligned(name: str, values: Any, X: Any, lengths: Callable[[], Sequence[int]]) -> list[Any]:
    """The piece of `values` that goes with each partition of X."""
    if np.isscalar(values):
        return [values] * X.npartitions
    if not dask.is_dask_collection(values):
        values = values if hasattr(values, "shape") else np.asarray(values)
        check_length(values, name, sum(lengths()))
        ends = np.cumsum(lengths()).tolist()
        return [dask.delayed(slice_rows(values, *span), traverse=False) for span in zip([0, *ends], ends)]
    if isinstance(values, da.Array) and values.ndim == 2:
        values = whole_rows(values)
    parts, own, theirs = parts_of(values), known_lengths(values), known_lengths(X)
    if len(parts) == X.npartitions and (own is None or theirs is None or own == theirs):
        return parts
    own = lengths_of(values)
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
