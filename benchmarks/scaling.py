"""Each kind of fit, with one thing varied at a time."""

import numpy as np

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV

from .common import STORAGE, THREADS, MeasuredFit, choices, dense, outcomes, rows

CS = np.geomspace(0.01, 1, 20)
CALLS = {
    "fit": lambda X, y, family, n_jobs: LogisticRegression(n_jobs=n_jobs).fit(X, y),
    "lasso": lambda X, y, family, n_jobs: fastlogit.solve(X, y, family, l1=1.0, n_jobs=n_jobs),
    "regress": lambda X, y, family, n_jobs: fastlogit.regress(X, y, family=family, n_jobs=n_jobs),
    "path": lambda X, y, family, n_jobs: fastlogit.path(X, y, Cs=CS, family=family, n_jobs=n_jobs),
    "cross-validation": lambda X, y, family, n_jobs: LogisticRegressionCV(Cs=CS[::5], n_jobs=n_jobs).fit(X, y),
}
PENALISED = ["lasso", "path", "cross-validation"]  # `fitting` and `inference` have the others by storage and family


class _Call(MeasuredFit):
    def prepare(self, name, X, family="binomial", n_jobs=None):
        y = outcomes(X, 2 if family == "binomial" else 4, ordered=family == "ordinal", active=0.5)
        self.function, self.arguments = CALLS[name], (X, y, family, n_jobs)
        self.call()

    def call(self):
        return self.function(*self.arguments)


class ByStorage(_Call):
    params = choices(*PENALISED), choices(*STORAGE)
    param_names = ["call", "storage"]

    def setup(self, name, storage):
        self.prepare(name, STORAGE[storage](rows(50_000)))


class ByFamily(_Call):
    params = choices(*PENALISED), choices("multinomial", "binomial", "ordinal")
    param_names = ["call", "family"]

    def setup(self, name, family):
        if (name, family) == ("cross-validation", "ordinal"):
            raise NotImplementedError  # how asv is told to skip a case
        self.prepare(name, dense(rows(50_000), 50), family)


class ByRows(_Call):
    params = choices("regress", *PENALISED), choices(1000, 30_000, 1_000_000)
    param_names = ["call", "rows"]

    def setup(self, name, n):
        self.prepare(name, dense(rows(n), 20))


class ByThreads(_Call):
    params = list(CALLS), THREADS
    param_names = ["call", "threads"]

    def setup(self, name, threads):
        self.prepare(name, dense(rows(500_000), 50), n_jobs=threads)
