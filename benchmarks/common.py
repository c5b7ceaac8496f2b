"""Generated data, and the measurements that every benchmark shares."""

import abc
import os
import time
import tracemalloc

import numba
import numpy as np
import scipy.sparse as sp

SMALL = os.environ.get("FASTLOGIT_BENCH_SMALL") == "1"


def rows(count):
    return min(count, 3000) if SMALL else count


def choices(*values):
    """A benchmark's parameter values; at small sizes, only the first."""
    return list(values[:1] if SMALL else values)


THREADS = choices(*(count for count in (1, 2, 4, 16, 64) if count <= numba.config.NUMBA_NUM_THREADS))


def dense(n, p, seed=0):
    """Columns that share a few hidden factors, as measurements do."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    loadings = rng.standard_normal((max(1, p // 8), p)) * np.sqrt(16 / p)
    for block in np.array_split(X, n // 50_000 + 1):
        block += rng.standard_normal((len(block), len(loadings))) @ loadings
    return X


def documents(n, p, words=50, seed=0):
    """Rows of unit length, with a few common words and many rare ones."""
    rng = np.random.default_rng(seed)
    ranks = (20 * ((p / 20 + 1) ** rng.random(n * words) - 1)).astype(np.int32)
    X = sp.csr_array(
        (np.log(ranks + 2.0), rng.permutation(p).astype(np.int32)[ranks], np.arange(n + 1) * words), (n, p)
    )
    X.sum_duplicates()
    X = sp.csr_matrix(sp.diags_array(1 / sp.linalg.norm(X, axis=1)) @ X)
    X.sort_indices()
    return X


def table(n, seed=0):
    """Two numeric and four categorical columns."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(dense(n, 2, seed), columns=["x", "z"])
    for levels in (3, 12, 30, 100):
        frame[f"of{levels}"] = pd.Categorical((levels * rng.random(n) ** 2).astype(int))
    return frame


def outcomes(X, n_classes=2, ordered=False, active=1.0, seed=1):
    rng = np.random.default_rng(seed)
    if hasattr(X, "columns"):
        X = np.column_stack([X[name].cat.codes % 3 if X[name].dtype == "category" else X[name] for name in X])
    k = 1 if ordered or n_classes == 2 else n_classes
    scores = X @ (rng.standard_normal((X.shape[1], k)) * (rng.random((X.shape[1], 1)) <= active))
    scores = 1.5 * (scores - scores.mean(axis=0)) / scores.std()
    if k > 1:
        return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return np.digitize(scores[:, 0] + rng.logistic(size=len(scores)), np.linspace(0.5, 3, n_classes - 1))


STORAGE = {
    "rows": lambda n: dense(n, 50),
    "columns": lambda n: np.asfortranarray(dense(n, 50)),
    "float32": lambda n: dense(n, 50).astype(np.float32),
    "sparse": lambda n: documents(n, n // 4),
    "table": table,
}


def best_seconds(call, budget=0.5):
    times, end = [], time.perf_counter() + (0 if SMALL else budget)
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def unit(name):
    def mark(benchmark):
        benchmark.unit = name
        return benchmark

    return mark


class Measured(abc.ABC):
    """Subclasses run `call` once in `setup`, so that compiling is not measured."""

    @abc.abstractmethod
    def call(self): ...

    def time_call(self, *_):
        self.call()

    @unit("bytes")
    def track_peak_extra_memory(self, *_):
        tracemalloc.start()
        self.call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


class MeasuredFit(Measured):
    @unit("passes")
    def track_passes(self, *_):
        result = self.call()
        return result.n_passes if hasattr(result, "n_passes") else result.n_passes_
