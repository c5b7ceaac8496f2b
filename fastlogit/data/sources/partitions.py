"""Dask arrays and data frames. Each partition is a batch, which is worked on where it lies."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback

from fastlogit.data.sources.source import Batch, Merge, Source, T, Visit, count_rows, is_empty
from fastlogit.data.vectors import check_length

_FAN_IN = 16
_NO_ROWS = -1  # the fingerprint of an empty partition

# Some partitions' fingerprints, and their merged results.
_Found = tuple[list[int], T | None]


class Partitions(Source):
    n_threads = 1  # Dask runs a task on each core already
    advice = "A collection must compute to the same partitions each time: seed what is random, or persist() it."

    def __init__(self, X: Any, vectors: dict[str, Any]) -> None:
        super().__init__()
        X = whole_rows(X)
        self._client = _current_client(X)
        self.value_cost = 0.5 if self._client is not None and _is_persisted(X) else 4.0
        self._parts = _parts(X)
        lengths = functools.cache(functools.partial(_lengths, X))
        self._vectors = {name: _aligned(name, values, X, lengths) for name, values in vectors.items()}
        self._collection, self.n_partitions = X, len(self._parts)

    def _read(self, visit: Visit[T], merge: Merge[T], advance: Callable[[], Any] | None) -> _Found[T]:
        # As a task of its own, the function and its arrays are sent once to each worker.
        shared = dask.delayed(functools.partial(_visit_partition, visit, list(self._vectors)), traverse=False)
        leaves = level = [
            dask.delayed(_call)(shared, number, *pieces)
            for number, pieces in enumerate(zip(self._parts, *self._vectors.values()))
        ]
        # The tree depends on the number of partitions alone, so no bit depends on who does what, or when.
        combine = dask.delayed(functools.partial(_merge_all, merge), traverse=False)
        while len(level) > 1:
            level = [dask.delayed(_call)(combine, *level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        return level[0].compute() if advance is None else self._compute_with_progress(level[0], leaves, advance)

    def _compute_with_progress(self, root: Any, leaves: list[Any], advance: Callable[[], Any]) -> Any:
        if self._client is None:
            keys = {leaf.key for leaf in leaves}
            with Callback(posttask=lambda key, *_: key in keys and advance()):
                return root.compute()
        from distributed import as_completed

        # A future for each leaf would keep all their results in memory.
        result, *markers = self._client.compute([root, *map(dask.delayed(len), leaves)])
        for marker in as_completed(markers):
            if marker.status == "error":
                break
            advance()
        return result.result()


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def _visit_partition(visit: Visit[T], names: list[str], number: int, X: Any, *values: Any) -> _Found[T]:
    vectors = dict(zip(names, values))
    try:
        if is_empty(X, vectors):
            return [_NO_ROWS], None
    except ValueError as error:
        raise ValueError(
            f"In partition {number}: {error} The partitions must match. Take them from one frame, or make their "
            "sizes known with compute_chunk_sizes() or to_dask_array(lengths=True)."
        ) from None
    found, result = visit(Batch(number, X, vectors))
    return [found], result


def _merge_all(merge: Merge[T], *found: _Found[T]) -> _Found[T]:
    results = [result for _, result in found if result is not None]
    return [number for numbers, _ in found for number in numbers], functools.reduce(merge, results) if results else None


def whole_rows(X: Any) -> Any:
    """A collection whose partitions each hold all the columns."""
    if not hasattr(X, "npartitions") or not hasattr(X, "ndim"):
        raise TypeError(f"X must be a Dask array or data frame; got {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead. For a single feature, pass X[:, None].")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def map_rows(function: Callable[[Any], np.ndarray], X: Any, like: np.ndarray) -> da.Array:
    """A lazy array of what `function` gives for each partition. `like` has the result's type and width."""
    X = whole_rows(X)
    lengths, parts = _known_lengths(X) or [np.nan] * X.npartitions, _parts(X)
    shared = dask.delayed(function, traverse=False)
    results = (dask.delayed(_call)(shared, part) for part in parts)
    return da.concatenate([da.from_delayed(lazy, (n, *like.shape[1:]), meta=like) for lazy, n in zip(results, lengths)])


def _parts(collection: Any) -> list[Any]:
    parts = collection.to_delayed()
    return parts.ravel().tolist() if isinstance(parts, np.ndarray) else list(parts)


def _known_lengths(collection: Any) -> tuple[int, ...] | None:
    known = isinstance(collection, da.Array) and not math.isnan(collection.shape[0])
    return collection.chunks[0] if known else None


def _lengths(collection: Any) -> tuple[int, ...]:
    """The rows in each partition. Unless they are known, this reads the collection."""
    return _known_lengths(collection) or dask.compute(*map(dask.delayed(count_rows), _parts(collection)))


def _aligned(name: str, values: Any, X: Any, lengths: Callable[[], Sequence[int]]) -> list[Any]:
    """The piece of `values` that goes with each partition of X."""
    if np.isscalar(values):
        return [values] * X.npartitions
    if not dask.is_dask_collection(values):
        values = values if hasattr(values, "shape") else np.asarray(values)
        check_length(values, name, sum(lengths()))
        ends = np.cumsum(lengths()).tolist()
        return [dask.delayed(_slice(values, *span), traverse=False) for span in zip([0, *ends], ends)]
    if isinstance(values, da.Array) and values.ndim == 2:
        values = whole_rows(values)
    parts, own, theirs = _parts(values), _known_lengths(values), _known_lengths(X)
    if len(parts) == X.npartitions and (own is None or theirs is None or own == theirs):
        return parts
    own = _lengths(values)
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
        return _slice(parts[0], start, stop)
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[start:stop]
    import pandas as pd

    return pd.concat(parts).iloc[start:stop]


def _slice(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _current_client(collection: Any) -> Any:
    """The `distributed` client that would compute this collection, or None for a local scheduler."""
    owner = getattr(dask.base.get_scheduler(collections=[collection]), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _is_persisted(collection: Any) -> bool:
    from distributed import futures_of

    return bool(futures_of(collection))
