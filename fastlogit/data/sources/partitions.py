"""Dask arrays and data frames. Each partition is a batch, which is worked on where it lies."""

import functools
import itertools
import uuid
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

try:
    import dask
    import dask.array as da
    from dask.callbacks import Callback
except ImportError as error:
    raise ImportError("Dask collections need dask.array: pip install 'fastlogit[dask]'") from error

from fastlogit.data.sources.alignment import aligned, known_lengths, slice_rows, whole_rows
from fastlogit.data.sources.source import Batch, Merge, Source, T, Visit, is_empty

_FAN_IN = 16
_NO_ROWS = -1  # the fingerprint of an empty partition

# Some partitions' fingerprints, and their merged results.
_Found = tuple[list[int], T | None]


class Partitions(Source):
    n_threads = 1  # Dask runs a task on each core already
    advice = (
        "A collection must compute to the same partitions each time: seed what is random, or persist() the whole "
        "frame before taking X and y from it."
    )

    def __init__(self, X: Any, vectors: dict[str, Any]) -> None:
        super().__init__()
        X = whole_rows(X)
        self._client = _current_client(X)
        self.value_cost = 0.5 if self._client is not None and _is_persisted(X) else 4.0
        self._collection = X
        self._vectors = vectors

    def example(self) -> Batch:
        return Batch(0, _no_rows(self._collection), {name: _no_rows(each) for name, each in self._vectors.items()})

    def keep_columns(self, names: Collection[str]) -> None:
        self._collection = self._collection[[name for name in self._collection.columns if str(name) in names]]

    @functools.cached_property
    def _pieces(self) -> list[tuple[Any, ...]]:
        return aligned(self._collection, self._vectors)

    @property
    def n_partitions(self) -> int:
        """Dask may fuse reads, and then there are fewer than the collection's `npartitions`."""
        return len(self._pieces)

    def _tasks(self, functions: Iterable[Callable[[Batch], Any]], if_empty: Any) -> list[Any]:
        """Each partition gets the next of `functions`."""
        return [
            _task("rows", functools.partial(_on_partition, function, if_empty, list(self._vectors), number), pieces)
            for number, (pieces, function) in enumerate(zip(self._pieces, functions))
        ]

    def map_rows(self, function: Callable[[Batch], Any], like: Callable[[], Any]) -> Any:
        meta = like()
        tasks = self._tasks(itertools.repeat(function), if_empty=meta)
        if not isinstance(meta, np.ndarray):
            import dask.dataframe as dd

            return dd.from_delayed(tasks, meta, verify_meta=False)
        lengths = known_lengths(self._collection) or [np.nan] * len(tasks)
        return da.concatenate(
            [da.from_delayed(task, (n, *meta.shape[1:]), meta=meta) for task, n in zip(tasks, lengths)]
        )

    def _read(self, visit: Visit[T], merge: Merge[T], advance: Callable[[], Any] | None) -> _Found[T]:
        visits = (functools.partial(_visit_one, visit, self._expected(number)) for number in range(len(self._pieces)))
        leaves = level = self._tasks(visits, if_empty=([_NO_ROWS], None))
        # The tree depends on the number of partitions alone, so no bit depends on who does what, or when.
        combine = functools.partial(_merge_all, merge)
        while len(level) > _FAN_IN:
            level = [_task("merge", combine, level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        found = dask.compute(*level) if advance is None else self._compute_with_progress(level, leaves, advance)
        return combine(*found)

    def _compute_with_progress(self, roots: list[Any], leaves: list[Any], advance: Callable[[], Any]) -> Any:
        if self._client is None:
            keys = {leaf.key for leaf in leaves}
            with Callback(posttask=lambda key, *_: key in keys and advance()):
                return dask.compute(*roots)
        from distributed import as_completed

        # A future for each leaf would keep all their results in memory.
        futures = self._client.compute([*roots, *map(dask.delayed(len), leaves)])
        for marker in as_completed(futures[len(roots) :]):
            if marker.status == "error":
                break
            advance()
        return self._client.gather(futures[: len(roots)])


def _no_rows(values: Any) -> Any:
    if isinstance(values, da.Array):
        return np.empty((0, *values.shape[1:]), values.dtype)
    if not dask.is_dask_collection(values):
        return values if np.isscalar(values) else slice_rows(values, 0, 0)
    from dask.dataframe.utils import make_meta

    return make_meta(values)


def _task(kind: str, function: Callable[..., Any], arguments: Iterable[Any]) -> Any:
    """Dask learns how long tasks take from their names."""
    name = f"fastlogit-{kind}"
    return dask.delayed(function, name, traverse=False)(*arguments, dask_key_name=f"{name}-{uuid.uuid4().hex}")


def _on_partition(
    function: Callable[[Batch], T], if_empty: T, names: list[str], number: int, X: Any, *values: Any
) -> T:
    vectors = dict(zip(names, values))
    try:
        if is_empty(X, vectors):
            return if_empty
    except ValueError as error:
        raise ValueError(
            f"In partition {number}: {error} The partitions must match. Take them from one frame, or make their "
            "sizes known with compute_chunk_sizes() or to_dask_array(lengths=True)."
        ) from None
    return function(Batch(number, X, vectors))


def _visit_one(visit: Visit[T], expected: int | None, batch: Batch) -> _Found[T]:
    found, result = visit(expected, batch)
    return [found], result


def _merge_all(merge: Merge[T], *found: _Found[T]) -> _Found[T]:
    fingerprints = [each for own, _ in found for each in own]
    results = [result for _, result in found if result is not None]
    return fingerprints, functools.reduce(merge, results) if results else None


def _current_client(collection: Any) -> Any:
    """The `distributed` client that would compute this collection, or None for a local scheduler."""
    owner = getattr(dask.base.get_scheduler(collections=[collection]), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _is_persisted(collection: Any) -> bool:
    from distributed import futures_of

    return bool(futures_of(collection))
