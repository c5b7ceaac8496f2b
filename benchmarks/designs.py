"""Panels, matched sets and surveys."""

import numpy as np
import pandas as pd

import fastlogit

from .common import MeasuredFit, choices, dense, rows

SIZES = choices(1_000_000, 10_000_000)
_YEARS = 10


def _columns(rng, n, p):
    X = dense(n, p)
    return pd.DataFrame(X).add_prefix("x"), X @ rng.uniform(-0.5, 0.5, p) / np.sqrt(p)


def _panel(n, links="random"):
    """Workers over ten years. They move now and then: to any firm, seldom to any, or to one next door."""
    rng = np.random.default_rng(0)
    table, eta = _columns(rng, n, 4)
    n_firms = max(n // 200, 2)
    worker, year = np.divmod(np.arange(n), _YEARS)
    spell = np.cumsum((year == 0) | (rng.random(n) < (0.03 if links == "few movers" else 0.3))) - 1
    firm = rng.integers(n_firms, size=spell[-1] + 1)[spell]
    if links == "chain":
        firm = np.minimum(worker * _YEARS * n_firms // n + firm % 4, n_firms - 1)
    eta += rng.normal(0, 0.7, worker[-1] + 1)[worker] + rng.normal(0, 0.5, n_firms)[firm]
    return table.assign(worker=worker, firm=firm, year=year, y=rng.logistic(size=n) < eta)


class Absorbed(MeasuredFit):
    """Three factors, and errors that are clustered by worker."""

    params = SIZES, choices("random", "few movers", "chain")
    param_names = ["rows", "links"]
    timeout = 600

    def setup(self, n, links):
        self.table = _panel(rows(n), links)
        self.call()

    def call(self):
        return fastlogit.regress("y ~ x0 + x1 + x2 + x3 | worker + firm + year", self.table, cluster="worker")


class Matched(MeasuredFit):
    params = SIZES, ["1 in 5", "50 in 500"]
    param_names = ["rows", "events"]
    timeout = 600

    def setup(self, n, events):
        rng = np.random.default_rng(0)
        n_events, size = map(int, events.split(" in "))
        table, eta = _columns(rng, rows(n), 8)
        ranks = (eta + rng.gumbel(size=len(eta))).reshape(-1, size).argsort(axis=1).argsort(axis=1)
        self.table = table.assign(set=np.arange(len(eta)) // size, y=ranks.ravel() >= size - n_events)
        self.call()

    def call(self):
        return fastlogit.regress("y ~ .", self.table, matched="set")


class Sampling(MeasuredFit):
    params = ["two ways", "survey"]
    param_names = ["errors"]

    def setup(self, errors):
        self.table = _panel(rows(1_000_000))
        survey = {"strata": "year", "cluster": "firm", "subset": self.table["worker"] % 3 > 0}
        self.options = survey if errors == "survey" else {"cluster": ["worker", "firm"]}
        self.call()

    def call(self):
        return fastlogit.regress("y ~ x0 + x1 + x2 + x3", self.table, **self.options)
