"""A formula and its options, read once, that can be fitted to some of the rows or with one more column."""

import functools
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from fastlogit.exceptions import without_warnings
from fastlogit.objective.binomial import Binomial
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.factors import Numeric, evaluate
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.large.reading import is_source
from fastlogit.statistics.inputs.model import Training, learn
from fastlogit.statistics.inputs.options import check_names
from fastlogit.statistics.inputs.tables import as_table, read_table
from fastlogit.statistics.regress import Options, check_model, fit_training, read_training, regress

_ADDED = "the candidate"  # the name of the added column's term


def read_data(formula: Any, data: Any) -> Any:
    """The data as a pandas, Polars or Arrow table."""
    if not isinstance(formula, str):
        raise TypeError(f"The first argument must be a formula, such as 'y ~ x'; got {type(formula).__name__}.")
    if is_source(data) or (table := as_table(data)) is None:
        raise TypeError(f"The data must be a pandas, Polars or Arrow table in memory; got {type(data).__name__}.")
    return table if isinstance(table, pd.DataFrame) else table.to_native()


class Recipe:
    """`training` is the model on all the rows. A `.` in the formula does not stand for the columns `set_aside`."""

    def __init__(self, formula: str, data: Any, keywords: Mapping[str, Any], set_aside: list[str]) -> None:
        """`keywords` are some of `regress`'s."""
        defaults = regress.__kwdefaults__ or {}
        check_names(keywords, defaults)
        vectors = {**defaults, **keywords}
        self.options = Options(*(vectors.pop(name) for name in Options._fields))
        self.training = cast(Training, read_training(formula, data, vectors, self.options, set_aside))
        self.encoder = cast(FormulaEncoder, self.training.model.encoder)
        self._response = cast(Expression, self.training.model.origins["y"])
        self._cov_type = check_model(self.training, self.options.cov_type, self.options.firth)
        self._data = data

    @property
    def is_plain(self) -> bool:
        """Whether the estimates and their errors are those of a binomial likelihood, as the compiled loop's are."""
        model = self.training.model
        has_likelihood = model.design is None and "sampling_weights" not in model.origins
        return type(model.family) is Binomial and has_likelihood and self._cov_type == "nonrobust"

    @property
    def is_row_wise(self) -> bool:
        """Whether each row's terms and response would be the same among any other rows."""
        expressions = self._response, *self.encoder.expressions.values()
        if any(each.state for each in expressions) or not self.encoder.row_wise:
            return False
        if self._response.is_variable:
            return True
        columns = read_table(self._data, self._response.variables, self._response.in_code).columns
        raw = evaluate(self._response, columns, self.training.n_given)
        response = Numeric(self._response, raw)
        response.keep_probes(columns, raw)
        return response.row_wise

    @functools.cached_property
    def _columns(self) -> dict[str, pd.Series]:
        return read_table(self._data, [*self._response.variables, *self.encoder.variables]).columns

    def fit_whole(self) -> Fit:
        """Without Firth's penalty."""
        return fit_training(self.training, self.options.cov_type, firth=False)

    def fit(self, firth: bool, rows: np.ndarray | slice = slice(None), added: np.ndarray | None = None) -> Fit:
        """What `regress` gives on these `rows` of the data, with the `added` column as the last term.

        Only a factor with a single level differs. It gets no column, where `regress` would refuse it.
        """
        inputs = self.training.inputs
        vectors = inputs.vectors
        if "strata" in vectors:  # the clusters that have none of these rows still count
            is_chosen = np.zeros(self.training.n_given, bool)
            is_chosen[rows] = inputs.usable()[rows]
            vectors = {**vectors, "subset": pd.Series(is_chosen)}
            rows = slice(None)
        given = {name: series.array[rows] for name, series in vectors.items() if name != "y"}
        given["y"] = self._response.unlearnt()
        columns = {name: series.array[rows] for name, series in self._columns.items()}
        if added is not None:
            columns[_ADDED] = added
        encoder = self.encoder.unlearnt([] if added is None else [_ADDED])
        options = self.options
        model = options.family, options.link, options.reference, options.n_jobs
        groups = self.training.groups
        group_keys = None if groups is None else {factor.name: factor.keys for factor in groups.factors}
        with without_warnings():  # reading all the rows has given them
            training = learn(encoder, pd.DataFrame(columns, copy=False), given, *model, group_keys)
        return fit_training(training, options.cov_type, firth)
