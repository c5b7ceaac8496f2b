"""`Batches`, and the source that reads one batch while it computes on the one before."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.sources.source import Batch, Merge, Source, T, Visit, is_empty, naming_batch

_AFRESH = "make_iterator must start afresh at each call, and yield the same batches in the same order."


class Batches:
    """Data too large for memory, to pass in place of X.

    Each call of `make_iterator()` must yield the same batches afresh, each `(X, y)` or `(X, y, weights)`. X is an
    array, a sparse matrix or a table. For `regress` with a formula, a batch is one table. Rows may come in any
    order, and a class or level may first appear in the last batch.

    A fit calls `make_iterator` a few times, always from the caller's thread. It copies each batch, so the
    iterator may reuse its buffers.
    """

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            one_shot = ", which can be read only once" if isinstance(make_iterator, Iterator) else ""
            raise TypeError(
                "A fit reads its data several times, so Batches takes a function that returns a fresh iterator, as in "
                f"Batches(lambda: read(path)); got {type(make_iterator).__name__}{one_shot}."
            )
        self.make_iterator = make_iterator

    def __repr__(self) -> str:
        return f"Batches({self.make_iterator!r})"

    def __iter__(self) -> Iterator[Any]:
        items = self.make_iterator()
        if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
            raise TypeError(f"make_iterator must return an iterator of batches; got {type(items).__name__}.")
        return iter(items)


def split_batch(item: Any) -> tuple[Any, dict[str, Any]]:
    """X, and the vectors that come with it."""
    if isinstance(item, tuple | list):
        if not 1 <= len(item) <= 3:
            raise ValueError(f"A batch must be (X, y) or (X, y, weights); got {len(item)} items.")
        X, *rest = item
    else:
        X, rest = item, []
    if type(X).__name__ == "RecordBatch":  # narwhals reads only Arrow's tables
        import pyarrow as pa

        X = pa.table(X)
    return X, {name: values for name, values in zip(("y", "weights"), rest) if values is not None}


class Stream(Source):
    """Batches that arrive one after another."""

    value_cost = 8.0

    def __init__(self, n_threads: int) -> None:
        super().__init__()
        self.n_threads = n_threads

    @abstractmethod
    def batches(self) -> Generator[Batch, None, None]:
        """Batches that nobody else will change."""

    def _read(self, visit: Visit[T], merge: Merge[T], advance: Callable[[], Any] | None) -> tuple[list[int], T | None]:
        fingerprints: list[int] = []
        result: T | None = None

        def take_in(batch: Batch) -> None:
            nonlocal result
            found, part = visit(batch)
            fingerprints.append(found)
            result = part if result is None else merge(result, part)
            if advance is not None:
                advance()

        # The caller's thread reads and a helper computes, not the other way round: a database cursor may be tied to
        # its thread, and Ctrl-C can then interrupt a read that hangs.
        with ThreadPoolExecutor(1, "fastlogit-batch") as helper, contextlib.closing(self.batches()) as batches:
            pending: Future[None] | None = None
            for batch in batches:
                if pending is not None:
                    pending.result()
                pending = helper.submit(take_in, batch)
            if pending is not None:
                pending.result()
        return fingerprints, result


class BatchStream(Stream):
    advice = _AFRESH

    def __init__(self, batches: Batches, n_threads: int) -> None:
        super().__init__(n_threads)
        self._batches = batches

    def batches(self) -> Generator[Batch, None, None]:
        items, number = iter(self._batches), 0
        # After an error a generator's files are closed at once, and not when the traceback is dropped.
        with contextlib.closing(items) if isinstance(items, Generator) else contextlib.nullcontext():
            for item in items:
                with naming_batch(number):
                    batch = self._own(number, item)
                del item  # so that it is freed before the next is made
                if batch is not None:
                    yield batch
                    number += 1
        if not number and self.n_reads > 1:
            raise ValueError(f"The batches could be read only once: the iterator is exhausted. {_AFRESH}")

    def _own(self, number: int, item: Any) -> Batch | None:
        X, vectors = split_batch(item)
        if is_empty(X, vectors):
            return None
        return Batch(number, _copy(X), {name: _copy(values) for name, values in vectors.items()})


def _copy(item: Any) -> Any:
    """The iterator may overwrite a batch as soon as it is asked for the next. Copying also pages in a mapped file."""
    if isinstance(item, np.ma.MaskedArray) or scipy.sparse.issparse(item):
        return item.copy()
    if not isinstance(item, np.ndarray | list | tuple) and not np.isscalar(item):
        import narwhals.stable.v2 as nw

        found = nw.from_native(item, allow_series=True, pass_through=True)
        if isinstance(found, nw.DataFrame | nw.Series):
            # Polars and Arrow never copy on request, and may wrap a NumPy buffer. Picking every row copies.
            return item.copy() if found.implementation.is_pandas_like() else found[np.arange(len(found))].to_native()
    return np.array(np.asarray(item), order="K")
