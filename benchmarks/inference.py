"""`regress` and what is asked of its result."""

import warnings

import numpy as np
import pandas as pd
import scipy.sparse

import fastlogit

from .common import Measured, MeasuredFit, choices, dense, outcomes, rows

ROWS = rows(1_000_000)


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


class Regress(MeasuredFit):
    """The estimates and their standard errors."""

    params = list(DATA), choices("plain", "HC1", "HC3", "cluster", "firth")
    param_names = ["data", "variant"]
    timeout = 300

    def setup(self, data, variant):
        rng = np.random.default_rng(0)
        self.arguments = DATA[data](rng)
        special = {"plain": {}, "cluster": {"cluster": rng.integers(ROWS // 20, size=ROWS)}, "firth": {"firth": True}}
        self.options = special.get(variant, {"cov_type": variant})
        self.call()

    def call(self):
        return _fit(self.arguments, **self.options)


class SmallModel(Measured):
    """Calls whose time is nearly all Python's."""

    params = ["fit", "predict_one_row", "conf_int", "marginal_effects", "influence", "evaluate"]
    param_names = ["call"]

    def setup(self, call):
        rng = np.random.default_rng(0)
        X = rng.standard_normal((100, 3))
        y = _events(rng, X[:, 0])
        result = fastlogit.regress(X, y)
        special = {"fit": lambda: fastlogit.regress(X, y).bse, "predict_one_row": lambda: result.predict(X[:1])}
        self.ask = special.get(call) or getattr(result, call)
        self.call()

    def call(self):
        return self.ask()


class SeveralClasses(MeasuredFit):
    params = ["multinomial", "ordinal"]
    param_names = ["family"]

    def setup(self, family):
        self.X, self.family = dense(ROWS, 20), family
        self.y = outcomes(self.X, 4, ordered=family == "ordinal")
        self.call()

    def call(self):
        return fastlogit.regress(self.X, self.y, family=self.family)


QUESTIONS = {
    "marginal_effects": lambda result: result.marginal_effects(),
    "influence": lambda result: result.influence(),
    "prediction_intervals": lambda result: result.predict(interval=True),
    "profile_interval": lambda result: result.conf_int(method="profile", terms=result.params.index[1]),
    "evaluate": lambda result: result.evaluate(),
    "diagnose": lambda result: result.diagnose(),
}


class FollowUp(Measured):
    params = choices("factors", "dense", "interactions"), list(QUESTIONS)
    param_names = ["data", "question"]
    timeout = 300

    def setup(self, data, question):
        self.result, self.ask = _fit(DATA[data](np.random.default_rng(0))), QUESTIONS[question]
        self.call()

    def call(self):
        return self.ask(self.result)
