"""The cases that a pull request is held to. Most fit in cache and use one thread, so a busy host matters less."""

import numpy as np

import fastlogit
from fastlogit import LogisticRegression

from .common import STORAGE, dense, outcomes, unit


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


class GuardThreads:
    repeat, rounds = (10, 30, 1.0), 3

    def setup(self):
        self.X = dense(200_000, 20)
        self.y = outcomes(self.X)
        self.time_parallel_fit()

    def time_parallel_fit(self):
        fastlogit.solve(self.X, self.y)
