"""What every source can do: apply a function to each batch, and merge the results in order."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, NoReturn, TypeVar

from fastlogit.data.sources.fingerprint import fingerprint
from fastlogit.data.vectors import check_length

T = TypeVar("T")
Merge = Callable[[T, T], T]


class Batch(NamedTuple):
    """Some rows, as the user holds them. Sources skip batches that have none."""

    number: int
    X: Any
    vectors: dict[str, Any]  # the response "y", and whatever else has a value for each row


# From a batch and the fingerprint that it should have, to the one that it has and a result.
Visit = Callable[[int | None, Batch], tuple[int, T | None]]


class Source(ABC):
    """It serves one fit. Every read must find the batches that the first one found."""

    n_threads: int  # for the work on one batch
    value_cost: float  # rough nanoseconds to deliver one value
    advice: str  # for when the batches change

    def __init__(self) -> None:
        self.progress_bar: Callable[[str, int | None], Any] | None = None  # takes a title and a number of batches
        self.n_reads = 0
        self._fingerprints: list[int] | None = None

    @property
    def n_partitions(self) -> int | None:
        """Known only where batches are held by workers."""
        return None

    def fold(self, function: Callable[[Batch], T], merge: Merge[T]) -> T:
        """Read the data once. Both functions may run in another process, and must leave their arguments alone."""
        if (result := self.fold_some(function, merge)) is None:
            raise ValueError("X has no rows.")
        return result

    def fold_some(self, function: Callable[[Batch], T | None], merge: Merge[T]) -> T | None:
        """The same, but a batch may give None, which is passed over."""
        known = self._fingerprints
        visit = functools.partial(_visit, function, self.advice, self.n_threads)
        self.n_reads += 1
        with self._progress() as advance:
            fingerprints, result = self._read(visit, merge, advance)
        if known is not None and len(fingerprints) != len(known):
            raise _changed(f"it has {len(fingerprints):,} batches, and had {len(known):,}", self.advice)
        if known is not None and fingerprints != known:
            raise _changed("a batch has become empty", self.advice)
        self._fingerprints = fingerprints
        return result

    @abstractmethod
    def map_rows(self, function: Callable[[Batch], Any], like: Callable[[], Any]) -> Any:
        """The arrays or pandas frames that `function` gives, joined: lazily for Dask, and else in memory.

        An array must have a row for each of its batch's. `like` makes a result with no rows.
        """

    @abstractmethod
    def example(self) -> Batch:
        """A batch, perhaps with no rows, that shows the columns. It costs no read."""

    @abstractmethod
    def keep_columns(self, names: Collection[str]) -> None:
        """Before the first read: leave out a table's other columns."""

    @abstractmethod
    def _read(self, visit: Visit[T], merge: Merge[T], advance: Callable[[], Any] | None) -> tuple[list[int], T | None]:
        """Every batch's fingerprint, and the merged results. Call `advance` as each batch is done."""

    def _expected(self, number: int) -> int | None:
        """A batch's fingerprint on the first read; None during that read."""
        if self._fingerprints is not None and number >= len(self._fingerprints):
            raise _changed(f"it has more than the {len(self._fingerprints):,} batches that it had", self.advice)
        return None if self._fingerprints is None else self._fingerprints[number]

    @contextlib.contextmanager
    def _progress(self) -> Iterator[Callable[[], Any] | None]:
        if self.progress_bar is None:
            yield None
            return
        total = self.n_partitions if self._fingerprints is None else len(self._fingerprints)
        with self.progress_bar(f"read {self.n_reads}", total) as bar:
            yield bar.update


class Detached(Source):
    """Stands for a source in a pickle, which holds no data."""

    n_threads = 1
    value_cost = 0.0
    advice = ""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "This needs the training data, which were not in memory and so were left out when the result was "
            "pickled or copied. Pass the data if the method takes them, or else fit again."
        )

    map_rows = example = keep_columns = _read = _refuse


def count_rows(X: Any) -> int:
    shape = getattr(X, "shape", None)
    if shape == () or (shape is None and not hasattr(X, "__len__")):
        raise TypeError(f"A batch's X must be an array, a sparse matrix or a table; got {type(X).__name__}.")
    return len(X) if shape is None else shape[0]


def is_empty(X: Any, vectors: dict[str, Any]) -> bool:
    """Also check that the vectors are as long as X."""
    n_rows = count_rows(X)
    for name, values in vectors.items():
        if hasattr(values, "__len__") and not isinstance(values, str) and getattr(values, "shape", None) != ():
            check_length(range(count_rows(values)), name, n_rows)
    return not n_rows


@contextlib.contextmanager
def naming_batch(number: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        error.add_note(f"This is in batch {number} of the data. Batches, and the rows of each, count from 0.")
        raise


def _visit(
    function: Callable[[Batch], T], advice: str, n_threads: int, expected: int | None, batch: Batch
) -> tuple[int, T]:
    items = {"X": batch.X, **batch.vectors}
    with naming_batch(batch.number):
        if expected is None:
            result = function(batch)  # first, because it explains bad input best
            return fingerprint(items, n_threads), result
        # Kernels trust the shapes and codes that the first read found, so a changed batch must never reach them.
        if fingerprint(items, n_threads) != expected:
            raise _changed(f"batch {batch.number} is not what it was", advice)
        return expected, function(batch)


def _changed(how: str, advice: str) -> ValueError:
    return ValueError(f"The data changed between reads: {how}. A fit reads its data several times. {advice}")
