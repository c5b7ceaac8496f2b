"""`Batches`: data that a user's own function yields, a part at a time."""

import contextlib
import copy
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.sources.source import Batch, is_empty, naming_batch
from fastlogit.data.sources.stream import Stream

_AFRESH = "make_iterator must start afresh at each call, and yield the same batches in the same order."


class Batches:
    """Data too large for memory, to pass in place of X.

    Rows may come in any order, and a class or level may first appear in the last batch. A fit calls `make_iterator`
    a few times, always from the caller's thread. It copies each batch, so the iterator may reuse its buffers.

    Parameters
    ----------
    make_iterator : function
        Each call must yield the same batches afresh, each `(X, y)`, `(X, y, weights)` or `(X, y, weights, offset)`,
        where weights may be None. X is an array, a sparse matrix or a table. For `regress` with a formula, a batch is
        one table.

    Examples
    --------
    >>> import numpy as np
    >>> import fastlogit
    >>> def read():
    ...     yield np.zeros((4, 1)), [0, 0, 0, 1]
    ...     yield np.ones((4, 1)), [0, 1, 1, 1]
    >>> np.exp(fastlogit.solve(fastlogit.Batches(read)).coef).round(2)
    array([9.])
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


def _split(item: Any) -> tuple[Any, dict[str, Any]]:
    """X, and the vectors that come with it."""
    if isinstance(item, tuple | list):
        if not 1 <= len(item) <= 4:
            raise ValueError(
                f"A batch must be (X, y), (X, y, weights) or (X, y, weights, offset); got {len(item)} items."
            )
        X, *rest = item
    else:
        X = item
        rest = []
    if isinstance(X, Mapping) and not scipy.sparse.issparse(X):  # a DOK matrix is a dict
        raise TypeError("A batch's X must be an array, a sparse matrix or a table; got a mapping. Make it a table.")
    return X, {name: values for name, values in zip(("y", "weights", "offset"), rest) if values is not None}


class BatchStream(Stream):
    advice = _AFRESH

    def __init__(self, batches: Batches, n_threads: int) -> None:
        super().__init__(n_threads)
        self._batches = batches
        self._columns: Collection[str] | None = None
        self._begun: tuple[Batch, Generator[Batch, None, None]] | None = None  # an example, and the rest

    def example(self) -> Batch:
        """The first batch. The next read carries on from it."""
        if self._begun is None:
            rest = self._as_given()
            if (first := next(rest, None)) is None:
                raise ValueError("X has no rows.")
            self._begun = first, rest
        return self._begun[0]

    def keep_columns(self, names: Collection[str]) -> None:
        self._columns = names

    def batches(self) -> Generator[Batch, None, None]:
        given = self._as_given() if self._begun is None else self._begun[1]
        with contextlib.closing(given):
            if self._begun is not None:
                first = [self._copied(self._begun[0])]
                self._begun = None
                yield first.pop()  # a variable would hold the batch in memory for the whole read
            yield from map(self._copied, given)

    def _as_given(self) -> Generator[Batch, None, None]:
        items = iter(self._batches)
        number = 0
        have_offsets = set()
        # After an error a generator's files are closed at once, and not when the traceback is dropped.
        with contextlib.closing(items) if isinstance(items, Generator) else contextlib.nullcontext():
            for item in items:
                with naming_batch(number):
                    X, vectors = _split(item)
                    empty = is_empty(X, vectors)
                    if not empty:
                        have_offsets.add("offset" in vectors)
                    if len(have_offsets) > 1:
                        raise ValueError("Some batches have an offset, and others have none. Give it in all.")
                if not empty:
                    yield Batch(number, X, vectors)
                    number += 1
                del item, X, vectors  # so that they are freed before the next are made
        if not number and self.n_reads > 1:
            raise ValueError(f"The batches could be read only once: the iterator is exhausted. {_AFRESH}")

    def _copied(self, batch: Batch) -> Batch:
        X = batch.X if self._columns is None else _select_columns(batch.X, self._columns)
        return Batch(batch.number, _copy(X), {name: _copy(values) for name, values in batch.vectors.items()})


def _select_columns(table: Any, names: Collection[str]) -> Any:
    from fastlogit.data.frames import as_frame, is_arrow  # loads narwhals

    if hasattr(table, "iloc"):
        return table.loc[:, [str(name) in names for name in table.columns]]
    frame = as_frame(table)
    if frame is None:
        raise TypeError(f"The first batch was a table, so all must be; got {type(table).__name__}.")
    kept = [name for name in frame.columns if name in names]
    # Arrow's own method keeps the metadata, which says what is a factor.
    return table.select(kept) if is_arrow(table, "Table", "RecordBatch") else frame.select(kept).to_native()


def _copy(item: Any) -> Any:
    """The iterator may overwrite a batch as soon as it is asked for the next. Copying also pages in a mapped file."""
    if isinstance(item, np.ma.MaskedArray) or scipy.sparse.issparse(item):
        return item.copy()
    if isinstance(item, list | tuple) or np.isscalar(item):
        return copy.deepcopy(item)
    if hasattr(item, "isna"):  # from pandas
        return item.copy()
    if not isinstance(item, np.ndarray):
        from fastlogit.data.frames import as_column, as_frame, take_rows  # loads narwhals

        # Polars and Arrow never copy on request, and may wrap a NumPy buffer. Picking every row copies.
        if (column := as_column(item, None)) is not None:
            return column.series[np.arange(len(item))].to_native()
        if as_frame(item) is not None:
            return take_rows(item, np.arange(len(item)))
    return np.array(np.asarray(item), order="K")
