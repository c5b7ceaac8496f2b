"""From a fit to a paper: comparisons of risks, validation and tables."""

import numpy as np
import pandas as pd

import fastlogit

from .common import Measured, choices, dense, outcomes, rows


def _study(n_rows, n_terms):
    """A flag, a factor of five levels, and numbers."""
    X = dense(n_rows, n_terms)
    X[:, 0] = X[:, 0] > 0
    X[:, 1] = np.arange(n_rows) % 5
    numbers = [f"x{j}" for j in range(n_terms - 3)]
    data = pd.DataFrame(X, columns=["treated", "site", "age", *numbers])
    return data.assign(y=outcomes(X)), " + ".join(numbers)


QUESTIONS = {
    "compare": lambda result: result.compare("treated"),
    "compare_by_site": lambda result: result.compare("treated", by="site"),
    "curve": lambda result: result.average_predictions({"age": np.linspace(-2, 2, 100)}),
    "table": fastlogit.table,
    "crude_table": lambda result: fastlogit.table(result, crude=True),
}


class Report(Measured):
    """Each is to be set beside the time of the fit."""

    params = choices("treated * age", "treated + ns(age, 4)", "treated + I(treated * age)"), ["fit", *QUESTIONS]
    param_names = ["terms", "question"]
    timeout = 300

    def setup(self, terms, question):
        data, numbers = _study(rows(1_000_000), 30)
        formula = f"y ~ {terms} + C(site) + {numbers}"
        self.result = fastlogit.regress(formula, data)
        self.ask = QUESTIONS.get(question, lambda _: fastlogit.regress(formula, data))
        self.call()

    def call(self):
        return self.ask(self.result)


class Validate(Measured):
    params = choices("rows", "clusters")
    param_names = ["resampled"]

    def setup(self, resampled):
        X = dense(rows(5000), 20)
        cluster = np.arange(len(X)) // 10 if resampled == "clusters" else None
        self.result = fastlogit.regress(X, outcomes(X), cluster=cluster)
        self.call()

    def call(self):
        return self.result.validate(n=200)
