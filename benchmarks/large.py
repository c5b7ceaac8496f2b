"""Fits on data that are not in memory: batches, Parquet and a local Dask cluster."""

import contextlib
import tempfile
from unittest import mock

import numpy as np

import fastlogit

from .common import SMALL, MeasuredFit, choices, dense, outcomes, rows, table, unit

BATCH_ROWS, COLUMNS = 250_000, 50  # 100 MB


def generated_batches(n_batches, n_classes=2):
    """Each batch is a new array: the same rows, with noise from its own seed in the first column."""
    X = dense(rows(BATCH_ROWS), COLUMNS)
    y = outcomes(X, n_classes)

    def generate():
        for number in range(n_batches):
            batch = X.copy()
            batch[:, 0] += np.random.default_rng(number).standard_normal(len(X))
            yield batch, y

    return fastlogit.Batches(generate)


@contextlib.contextmanager
def local_cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def lazy_rows(n_rows):
    """Dask arrays whose partitions are made on the workers."""
    import dask.array as da

    rng, chunk = da.random.default_rng(0), min(BATCH_ROWS, n_rows // 2)
    loadings = np.random.default_rng(0).standard_normal((COLUMNS // 8, COLUMNS)) * np.sqrt(16 / COLUMNS)
    X = rng.standard_normal((n_rows, COLUMNS), chunks=(chunk, -1))
    X += rng.standard_normal((n_rows, len(loadings)), chunks=(chunk, -1)) @ loadings
    scores = X @ (np.cos(np.arange(COLUMNS)) / 5)
    return X, (scores + rng.logistic(size=n_rows, chunks=chunk) > 0).astype(np.int8)


class FromBatches(MeasuredFit):
    timeout = 600
    params = choices(4, 40), choices("l2", "l1", "multinomial", "regress", "robust")
    param_names = ["batches", "fit"]

    def setup(self, n_batches, fit):
        self.fit, n_classes = fit, 3 if fit == "multinomial" else 2
        self.batches = generated_batches(1, n_classes)
        self.call()
        self.batches = generated_batches(n_batches, n_classes)

    def call(self):
        if self.fit in ("regress", "robust"):
            return fastlogit.regress(self.batches, cov_type="HC1" if self.fit == "robust" else None)
        return fastlogit.LogisticRegression(l1_ratio=float(self.fit == "l1")).fit(self.batches)

    @unit("reads")
    def track_reads(self, *_):
        """Unlike passes, these leave out the work on the sample."""
        self.batches = fastlogit.Batches(opened := mock.Mock(wraps=self.batches.make_iterator))
        self.call()
        return opened.call_count


class FromParquet(MeasuredFit):
    timeout = 600
    params = choices(2, 20), choices("nonrobust", "HC1")
    param_names = ["files", "errors"]

    def setup(self, n_files, errors):
        self.folder, self.errors = tempfile.TemporaryDirectory(), errors
        for number in range(n_files):
            frame = table(rows(500_000), number)
            frame.assign(y=outcomes(frame)).to_parquet(f"{self.folder.name}/{number}.parquet")
        self.call()

    def teardown(self, *_):
        self.folder.cleanup()

    def call(self):
        return fastlogit.regress("y ~ x + z + of3 + of12", self.folder.name, cov_type=self.errors)

    def peakmem_call(self, *_):
        """Arrow's buffers are invisible to `tracemalloc`."""
        self.call()


class OnDask(MeasuredFit):
    timeout = 600
    params = choices(1_000_000, 4_000_000)
    param_names = ["rows"]

    def setup(self, n_rows):
        import dask

        self.stack = contextlib.ExitStack()
        if not SMALL:  # starting processes would take longer than all the rest
            self.stack.enter_context(local_cluster())
        self.X, self.y = dask.persist(*lazy_rows(rows(n_rows)))
        self.call()

    def teardown(self, *_):
        self.stack.close()

    def call(self):
        return fastlogit.LogisticRegression().fit(self.X, self.y)
