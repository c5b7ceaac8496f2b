"""Sources on one machine, which read a batch while they compute on the one before."""

import contextlib
import operator
from abc import abstractmethod
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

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
            for batch in batches:
                if pending is not None:
                    pending.result()
                pending = helper.submit(take_in, batch)
            if pending is not None:
                pending.result()
        return fingerprints, result

    def map_rows(self, function: Callable[[Batch], Any], like: Callable[[], Any]) -> Any:
        found = self.fold(lambda batch: [(function(batch), _count_unlabelled(batch.X))], operator.iadd)
        if isinstance(found[0][0], np.ndarray):
            return np.concatenate([array for array, _ in found])
        import pandas as pd

        # Rows that have no labels are numbered through all the batches.
        frames = []
        start = 0
        for frame, n_unlabelled in found:
            frames.append(frame.set_axis(frame.index + start) if n_unlabelled else frame)
            start += n_unlabelled
        return pd.concat(frames)


def _count_unlabelled(X: Any) -> int:
    return 0 if hasattr(X, "iloc") else count_rows(X)
