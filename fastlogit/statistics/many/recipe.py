"""A formula and its options, read once, that can be fitted to some of the rows or with one more column."""

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.exceptions import without_warnings
from fastlogit.objective.binomial import Binomial
from fastlogit.statistics.fitting.estimate import fitting_context
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.factors import Numeric, evaluate
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.large.reading import is_source
from fastlogit.statistics.inputs.model import Training, learn
from fastlogit.statistics.inputs.options import check_options
from fastlogit.statistics.inputs.tables import as_table, read_table
from fastlogit.statistics.regress import _fit, _read_formula, regress

ADDED = "the candidate"  # the name of the added column's term

_DEFAULTS = {
    name: each.default for name, each in inspect.signature(regress).parameters.items() if each.kind is each.KEYWORD_ONLY
}
_VECTORS = "trials", "offset", "cluster", "freq_weights", "sampling_weights"


def read_data(formula: Any, data: Any) -> Any:
    if not isinstance(formula, str):
        raise TypeError(f"The first argument must be a formula, such as 'y ~ x'; got {type(formula).__name__}.")
    if is_source(data) or (table := as_table(data)) is None:
        raise TypeError(f"The data must be a pandas, Polars or Arrow table in memory; got {type(data).__name__}.")
    return table if isinstance(table, pd.DataFrame) else table.to_native()


class Recipe:
    """`training` is the model on all the rows. A `.` in the formula does not stand for the columns `set_aside`."""

    def __init__(
        self, formula: str, data: Any, options: Mapping[str, Any], scope: Mapping[str, Any], set_aside: list[str]
    ) -> None:
        if unknown := options.keys() - _DEFAULTS.keys():
            raise TypeError(f"Unexpected argument {min(unknown)!r}.")
        self.data = data
        self.options = options = _DEFAULTS | dict(options)
        given = {name: options[name] for name in _VECTORS}
        check_options(
            options["family"],
            options["link"],
            options["cov_type"],
            options["firth"],
            given | {"reference": options["reference"]},
        )
        self._response, self.encoder = _read_formula(formula, data, given | dict(enumerate(set_aside)), scope)
        self.training = self._learn(self.encoder, data, given | {"y": self._response})

    def _learn(self, encoder, data, given) -> Training:
        return learn(encoder, data, given, *(self.options[name] for name in ("family", "link", "reference", "n_jobs")))

    @property
    def is_plain(self) -> bool:
        """Whether the estimates and their errors are those of a binomial likelihood, as the compiled loop's are."""
        model = self.training.model
        is_robust = self.options["cov_type"] not in (None, "nonrobust") or model.outcome.fractional
        has_design = model.design is not None or not model.origins.keys().isdisjoint(["cluster", "sampling_weights"])
        return type(model.family) is Binomial and not (is_robust or has_design)

    @property
    def is_row_wise(self) -> bool:
        """Whether each row's terms and response would be the same among any other rows."""
        expressions = self._response, *self.encoder.expressions.values()
        if any(each.state for each in expressions) or not self.encoder.row_wise:
            return False
        if self._response.is_variable:
            return True
        columns = read_table(self.data, self._response.variables, self._response.in_code).columns
        raw = evaluate(self._response, columns, self.training.n_given)
        response = Numeric(self._response, raw)
        response.keep_probes(columns, raw)
        return response.row_wise

    @functools.cached_property
    def _columns(self) -> dict[str, pd.Series]:
        return read_table(self.data, [*self._response.variables, *self.encoder.variables]).columns

    def fit_whole(self) -> Fit:
        with fitting_context(self.training.rows):
            return _fit(self.training, self.options["cov_type"], False)

    def fit(self, firth: bool, rows: np.ndarray | slice = slice(None), added: np.ndarray | None = None) -> Fit:
        """What `regress` gives on these `rows` of the data, with the `added` column as the last term.

        Only a factor with a single level differs. It gets no column, where `regress` would refuse it.
        """
        columns = {name: series.array[rows] for name, series in self._columns.items()}
        given = {name: series.array[rows] for name, series in self.training.inputs.vectors.items()}
        given["y"] = _unlearnt(self._response)
        fresh = {name: _unlearnt(each) for name, each in self.encoder.expressions.items()}
        terms = [[fresh[name] for name in term] for term in self.encoder._terms]
        if added is not None:
            columns[ADDED] = added
            terms.append([Expression(ADDED)])
        with without_warnings():  # reading all the rows has given them
            training = self._learn(
                FormulaEncoder(terms, self.encoder.intercept), pd.DataFrame(columns, copy=False), given
            )
        with fitting_context(training.rows):
            return _fit(training, self.options["cov_type"], firth)


def _unlearnt(expression: Expression) -> Expression:
    fresh = copy.copy(expression)
    fresh.state = {}
    fresh.may_have_one_level = True
    return fresh
