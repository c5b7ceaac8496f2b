"""`regress` and what is asked of its result. FASTLOGIT_BENCH_SMALL=1 makes the data tiny."""

import os
import warnings

import numpy as np
import pandas as pd
import scipy.sparse

import fastlogit

ROWS = 2000 if os.environ.get("FASTLOGIT_BENCH_SMALL") == "1" else 1_000_000


def _events(rng, eta):
    return eta + rng.logistic(size=len(eta)) > 0


def _dense(rng):
    X = rng.standard_normal((ROWS, 50))
    return X, _events(rng, X @ rng.standard_normal(50) / 5)


def _sparse(rng):
    X = scipy.sparse.random_array((ROWS, 200), density=0.04, format="csr", rng=rng)
    return X, _events(rng, X @ rng.standard_normal(200) / 2)


def _table(rng):
    table, eta = pd.DataFrame({"size": rng.lognormal(size=ROWS)}), np.zeros(ROWS)
    for name, n_levels in {"region": 4, "month": 12, "shop": 60}.items():
        codes = rng.integers(n_levels, size=ROWS)
        table[name], eta = pd.Categorical(codes), eta + rng.normal(0, 0.3, n_levels)[codes]
    table["y"] = _events(rng, eta + np.log(table["size"]) / 2)
    return table


def _factors(rng):
    return "y ~ np.log(size) + region + month + shop", _table(rng)


def _interactions(rng):
    return "y ~ np.log(size) * region + month + shop", _table(rng)


def _separated(rng):
    formula, table = _factors(rng)
    return formula, table.assign(y=table["y"] & (table["shop"] != 7))


DATA = {make.__name__[1:]: make for make in (_dense, _sparse, _factors, _interactions, _separated)}


def _fit(arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastlogit.SeparationWarning)
        return fastlogit.regress(*arguments, **options)


class Fit:
    """The estimates and their standard errors."""

    params = [list(DATA), ["plain", "HC1", "HC3", "cluster", "firth"]]
    param_names = ["data", "variant"]
    timeout = 300

    def setup(self, data, variant):
        rng = np.random.default_rng(0)
        self.arguments = DATA[data](rng)
        special = {"plain": {}, "cluster": {"cluster": rng.integers(ROWS // 20, size=ROWS)}, "firth": {"firth": True}}
        self.options = special.get(variant, {"cov_type": variant})
        self.passes = _fit(self.arguments, **self.options).n_passes  # compiles, too

    def time_regress(self, data, variant):
        _fit(self.arguments, **self.options)

    def peakmem_regress(self, data, variant):
        _fit(self.arguments, **self.options)

    def track_passes(self, data, variant):
        return self.passes

    track_passes.unit = "passes"


class SeveralClasses:
    params = ["multinomial", "ordinal"]
    param_names = ["family"]

    def setup(self, family):
        rng = np.random.default_rng(0)
        self.X = rng.standard_normal((ROWS, 20))
        self.y = np.digitize(self.X @ rng.standard_normal(20) / 4 + rng.logistic(size=ROWS), [-1, 0, 1])
        self.time_regress(family)

    def time_regress(self, family):
        fastlogit.regress(self.X, self.y, family=family)


QUESTIONS = {
    "marginal_effects": lambda result: result.marginal_effects(),
    "influence": lambda result: result.influence(),
    "prediction_intervals": lambda result: result.predict(interval=True),
    "profile_interval": lambda result: result.conf_int(method="profile", terms=result.params.index[1]),
    "evaluate": lambda result: result.evaluate(),
    "diagnose": lambda result: result.diagnose(),
}


class FollowUp:
    params = [["dense", "factors", "interactions"], list(QUESTIONS)]
    param_names = ["data", "question"]
    timeout = 300

    def setup(self, data, question):
        self.result = _fit(DATA[data](np.random.default_rng(0)))
        QUESTIONS[question](self.result)

    def time_follow_up(self, data, question):
        QUESTIONS[question](self.result)

    def peakmem_follow_up(self, data, question):
        QUESTIONS[question](self.result)
