"""The cases that a pull request is held to. Most fit in cache and use one thread, so a busy host matters less."""

import numpy as np

import fastlogit
from fastlogit import LogisticRegression

from .common import STORAGE, dense, documents, outcomes, rows, table, unit


class Guard:
    params = list(STORAGE)
    param_names = ["storage"]
    repeat, rounds = (10, 30, 1.0), 3

    def setup(self, storage):
        self.X = STORAGE[storage](30_000)
        self.y, self.classes = outcomes(self.X), outcomes(self.X, 4)
        self.objective = fastlogit.Objective(self.X, self.y, n_jobs=1)
        self.theta = np.full(self.objective.size, 0.01)
        self.model = self._fit(self.y)

    def _fit(self, y, **options):
        return LogisticRegression(n_jobs=1, **options).fit(self.X, y)

    def time_gradient(self, _):
        self.objective.value_and_gradient(self.theta)

    def time_fit(self, _):
        self._fit(self.y)

    def time_predict(self, _):
        self.model.predict_proba(self.X)

    @unit("passes")
    def track_passes(self, _):
        return self.model.n_passes_ + self._fit(self.classes).n_passes_ + self._fit(self.y, l1_ratio=1).n_passes_


def _classes(n_classes, n_columns):
    """Like embeddings: a cloud of correlated rows for each class."""
    X = dense(rows(12_000), n_columns)
    y = np.arange(len(X)) % n_classes
    X += 0.2 * dense(n_classes, n_columns, seed=1)[y]
    return (X / np.sqrt(n_columns)).astype(np.float32), y


def _large_factors():
    frame = table(rows(60_000))
    for levels in 2000, 3000:
        frame[f"of{levels}"] = (frame.of100.cat.codes.astype(int) * 30 + frame.index % (levels // 100)).astype(
            "category"
        )
    return frame, outcomes(frame)


def _text(n_columns, n_classes):
    X = documents(rows(20_000), n_columns, words=10)
    return X, outcomes(X, n_classes)


class GuardCurvatures:
    """A problem for each route that serves where a matrix is too large."""

    cases = {
        "shared eigenbasis": (lambda: _classes(100, 128), {"C": 1.0}),
        "per class": (lambda: _classes(30, 160), {"C": 1000.0}),
        "bordered": (_large_factors, {}),
        "dual ascent": (lambda: _text(50_000, 2), {"C": 10.0}),
        "dual ascent, classes": (lambda: _text(5000, 12), {"C": 10.0}),
        "dual ascent, weak ridge": (lambda: _text(50_000, 2), {"C": 1e4}),
        "by column": (lambda: _text(5000, 2), {"C": 10.0, "l1_ratio": 1.0}),
    }
    params = list(cases)
    param_names = ["route"]
    repeat, rounds = (5, 15, 2.0), 3

    def setup(self, route):
        make, options = self.cases[route]
        self.data = make()
        self.model = LogisticRegression(n_jobs=1, **options).fit(*self.data)

    def time_fit(self, _):
        self.model.fit(*self.data)

    @unit("passes")
    def track_passes(self, _):
        return self.model.n_passes_


class GuardThreads:
    repeat, rounds = (10, 30, 1.0), 3

    def setup(self):
        self.X = dense(200_000, 20)
        self.y = outcomes(self.X)
        self.time_parallel_fit()

    def time_parallel_fit(self):
        fastlogit.solve(self.X, self.y)
