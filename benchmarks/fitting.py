"""Whole fits and predictions, through the calls that users make."""

import numpy as np
import pandas as pd
import polars as pl

import fastlogit
from fastlogit import LogisticRegression

from .common import STORAGE, THREADS, Measured, MeasuredFit, choices, dense, outcomes, rows


class _Solve(MeasuredFit):
    def prepare(self, X, family="binomial", **options):
        y = outcomes(X, 2 if family == "binomial" else 5, ordered=family == "ordinal")
        self.arguments = {"X": X, "y": y, "family": family, "l2": 1.0, **options}
        self.call()

    def call(self):
        return fastlogit.solve(**self.arguments)


class ByStorage(_Solve):
    params = list(STORAGE), choices("binomial", "multinomial", "ordinal")
    param_names = ["storage", "family"]

    def setup(self, storage, family):
        self.prepare(STORAGE[storage](rows(300_000)), family)


class ByLinkAndSolver(_Solve):
    params = choices("probit", "cloglog", "logit"), ["trust-region", "lbfgs"]
    param_names = ["link", "solver"]

    def setup(self, link, solver):
        self.prepare(dense(rows(300_000), 50), link=link, solver=solver)


class BySize(MeasuredFit):
    params = choices("1000x20", "30000x20", "300000x20", "3000000x20", "50000x768", "300x5000")
    param_names = ["shape"]

    def setup(self, shape):
        n, p = map(int, shape.split("x"))
        self.X = dense(rows(n), p)
        self.y = outcomes(self.X)
        self.call()

    def call(self):
        return LogisticRegression().fit(self.X, self.y)


class Predict(Measured):
    params = choices(*STORAGE), choices(2, 5), [1, 500_000]
    param_names = ["storage", "classes", "rows"]

    def setup(self, storage, n_classes, n):
        X = STORAGE[storage](rows(max(n, 10_000)))
        self.model, self.X = LogisticRegression().fit(X, outcomes(X, n_classes)), X[:n]
        self.call()

    def call(self):
        return self.model.predict_proba(self.X)


def _raw_table(n):
    """Ten numeric columns with gaps, and four of text."""
    rng = np.random.default_rng(0)
    numbers = dense(n, 10)
    table = pd.DataFrame(np.where(rng.random(numbers.shape) < 0.05, np.nan, numbers)).add_prefix("x")
    return table.assign(**{name: rng.choice(list("abcde"), n) for name in "fghi"}), outcomes(numbers)


class RawTable(MeasuredFit):
    params = choices("pandas", "polars")
    param_names = ["library"]

    def setup(self, library):
        table, self.y = _raw_table(rows(300_000))
        self.X = table if library == "pandas" else pl.from_pandas(table)
        self.call()

    def call(self):
        return LogisticRegression(missing="indicator", standardize=True).fit(self.X, self.y)


class Serve(Measured):
    params = choices("record", "pandas", "polars"), choices("predict_proba", "contributions")
    param_names = ["request", "method"]

    def setup(self, request, method):
        table, y = _raw_table(2000)
        row = pl.from_pandas(table[:1])
        self.request = {"record": row.to_dicts(), "pandas": table[:1], "polars": row}[request]
        self.method = getattr(LogisticRegression(missing="indicator").fit(table, y), method)
        self.call()

    def call(self):
        return self.method(self.request)


class PredictByThreads(Measured):
    params = THREADS
    param_names = ["threads"]

    def setup(self, threads):
        self.X = dense(rows(2_000_000), 20)
        self.model = LogisticRegression(n_jobs=threads).fit(self.X, outcomes(self.X))
        self.call()

    def call(self):
        return self.model.predict_proba(self.X)
