"""Small fits, and many of them in one call."""

import warnings

import numpy as np
import pandas as pd
import scipy.sparse

import fastlogit

from .common import SMALL, THREADS, Measured, choices, dense, outcomes

FITS = 40 if SMALL else 4000


def _table(n_rows, n_columns):
    X = dense(n_rows, n_columns)
    table = pd.DataFrame(X).add_prefix("x")
    return f"y ~ {' + '.join(table)}", table.assign(y=outcomes(X))


class OneSmallFit(Measured):
    params = choices("100x4", "1000x20"), ["solve", "estimator", "regress", "formula"]
    param_names = ["shape", "interface"]

    def setup(self, shape, interface):
        formula, table = _table(*map(int, shape.split("x")))
        X = table.drop(columns="y").to_numpy()
        y = table["y"].to_numpy()
        self.fit = {
            "solve": lambda: fastlogit.solve(X, y, l2=1.0),
            "estimator": lambda: fastlogit.LogisticRegression().fit(X, y),
            "regress": lambda: fastlogit.regress(X, y).bse,
            "formula": lambda: fastlogit.regress(formula, table).bse,
        }[interface]
        self.call()

    def call(self):
        return self.fit()


class Groups(Measured):
    params = choices("even", "uneven"), THREADS
    param_names = ["sizes", "threads"]

    def setup(self, sizes, threads):
        rng = np.random.default_rng(0)
        shares = np.ones(FITS) if sizes == "even" else 1 / np.arange(1, FITS + 1)
        counts = 100 + rng.multinomial(150 * FITS, shares / shares.sum())
        self.formula, self.table = _table(counts.sum(), 5)
        self.table["group"] = rng.permutation(np.repeat(np.arange(FITS), counts))
        self.threads = threads
        self.call()

    def call(self):
        return fastlogit.regress_by(self.formula, self.table, by="group", n_jobs=self.threads)


class SharedColumns(Measured):
    params = choices("resamples", "outcomes"), THREADS
    param_names = ["fits", "threads"]

    def setup(self, fits, threads):
        rng = np.random.default_rng(0)
        X = dense(5000, 20)
        if fits == "resamples":
            self.arguments = {"y": outcomes(X), "weights": rng.poisson(1, (FITS // 4, 5000)).T}
        else:
            self.arguments = {"y": np.array([outcomes(X, seed=seed) for seed in range(FITS // 4)]).T}
        self.arguments |= {"X": X, "l2": 1.0, "n_jobs": threads}
        self.call()

    def call(self):
        return fastlogit.solve_many(**self.arguments)


class Scan(Measured):
    params = choices("int8", "missing", "rare"), choices("wald", "lr", "score")
    param_names = ["candidates", "test"]

    def setup(self, candidates, test):
        rng = np.random.default_rng(0)
        self.formula, self.table = _table(10_000, 12)
        self.doses = rng.binomial(2, 0.001 if candidates == "rare" else 0.2, (FITS // 4, 10_000)).astype(np.int8).T
        if candidates == "missing":
            self.doses[rng.random(self.doses.shape) < 0.01] = -127
        if candidates == "rare":
            self.doses = scipy.sparse.csc_array(self.doses)
        self.test = test
        self.call()

    def call(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fastlogit.SeparationWarning)
            return fastlogit.scan(self.formula, self.table, self.doses, self.test, missing=-127)
