"""Sources on one machine, which read a batch while they compute on the one before."""

import contextlib
import functools
import operator
from abc import abstractmethod
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from fastlogit.data.sources.dictionaries import Dictionaries
from fastlogit.data.sources.source import Batch, Merge, Source, T, Visit, count_rows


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
            found, part = visit(self._expected(batch.number), batch)
            fingerprints.append(found)
            if part is not None:
                result = part if result is None else merge(result, part)
            if advance is not None:
                advance()

        # The caller's thread reads and a helper computes, not the other way round: a database cursor may be tied to
        # its thread, and Ctrl-C can then interrupt a read that hangs.
        with ThreadPoolExecutor(1, "fastlogit-batch") as helper, contextlib.closing(self.batches()) as batches:
            pending: Future[None] | None = None
            for batch in map(Dictionaries().extend, batches):
                if pending is not None:
                    pending.result()
                pending = helper.submit(take_in, batch)
            if pending is not None:
                pending.result()
        return fingerprints, result

    def map_rows(self, function: Callable[[Batch], Any], like: Callable[[], Any]) -> Any:
        found = self.fold(functools.partial(_with_unlabelled_rows, function), operator.iadd)
        results, lengths = zip(*found)
        if isinstance(results[0], np.ndarray):
            return np.concatenate(results)
        import pandas as pd

        # Rows that have no labels are numbered through all the batches.
        starts = np.cumsum([0, *lengths])
        return pd.concat(
            frame.set_axis(frame.index + start) if n else frame for frame, n, start in zip(results, lengths, starts)
        )


def _with_unlabelled_rows(function: Callable[[Batch], Any], batch: Batch) -> list[tuple[Any, int]]:
    return [(function(batch), 0 if hasattr(batch.X, "iloc") else count_rows(batch.X))]
