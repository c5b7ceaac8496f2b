"""The same rows with one variable changed, and every term that uses it changed to match."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.statistics.inputs.factors import Categorical, Factor, Numeric, Values, evaluate
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.slopes import Slopes


def shared_variables(encoder: FormulaEncoder) -> set[str]:
    """The variables that more than one factor uses. A mark such as `z.isna()` does not change with its variable."""
    users = [each for each in encoder.factors.values() if not _marks_gaps(each)]
    counts = Counter(name for factor in users for name in factor.variables)
    return {name for name, count in counts.items() if count > 1}


def _marks_gaps(factor: Factor) -> bool:
    return isinstance(factor, Numeric) and factor.is_boolean and factor.expression.is_gap_aware


def is_measured(encoder: FormulaEncoder, variables: Mapping[str, pd.Series], variable: str) -> bool:
    """Whether it holds numbers that no factor takes as labels."""
    labels = (
        each for each in encoder.factors.values() if isinstance(each, Categorical) and each.expression.is_variable
    )
    return variables[variable].dtype.kind in "biuf" and not any(variable in each.variables for each in labels)


def columns_using(encoder: FormulaEncoder, variable: str) -> list[int]:
    users = {name for name, factor in encoder.factors.items() if variable in factor.variables}
    return [column for term in encoder.terms.values() if term.factors & users for column in term.columns]


def with_values(encoder: FormulaEncoder, shard: Shard, changed: Mapping[str, Values]) -> Design:
    """Some factors' values are replaced."""
    return encoder.assemble({**shard.encoded.values, **changed}, shard.n_rows, shard.n_threads)


def slopes_in(factor: Factor, shard: Shard, variable: str, rows: slice = slice(None)) -> np.ndarray:
    """Shape (the factor's columns, rows). It is zero in a row where the variable is missing."""
    columns = {name: shard.encoded.variables[name].iloc[rows] for name in factor.variables}
    values = np.array([column[rows] for column in shard.encoded.values[factor.name]], np.float64)
    known = ~gaps_in(columns[variable])
    if known.all():
        return Slopes(factor, columns, values, variable).find()
    slopes = np.zeros_like(values)
    if known.any():
        columns = {name: series[known] for name, series in columns.items()}
        slopes[:, known] = Slopes(factor, columns, values[:, known], variable).find()
    return slopes


def with_flag(encoder: FormulaEncoder, shard: Shard, variable: str, value: int) -> Design:
    """Every row has this value of a variable that is 0 or 1."""
    series = pd.Series(np.full(shard.n_rows, value)).astype(shard.encoded.variables[variable].dtype)
    return with_values(encoder, shard, _recomputed(list(encoder.factors.values()), shard, variable, series))


def with_level(encoder: FormulaEncoder, shard: Shard, factor: Categorical, code: int) -> Design:
    changed = {factor.name: [np.full(shard.n_rows, code, np.int32)]}
    if factor.expression.is_variable and (variable := factor.variables[0]) in shared_variables(encoder):
        others = [other for other in encoder.factors.values() if other is not factor]
        dtype = shard.encoded.variables[variable].dtype
        if isinstance(dtype, pd.CategoricalDtype) and factor.levels[code] not in dtype.categories:  # in this batch
            dtype = pd.CategoricalDtype(factor.levels, dtype.ordered)
        series = pd.Series(factor.levels[code], range(shard.n_rows), dtype)
        changed |= _recomputed(others, shard, variable, series)
    return with_values(encoder, shard, changed)


def _recomputed(factors: Sequence[Factor], shard: Shard, variable: str, series: pd.Series) -> dict[str, Values]:
    columns, changed = {**shard.encoded.variables, variable: series}, {}
    users = [factor for factor in factors if variable in factor.variables]
    for factor in users:
        factor.check_row_wise()
        raw = evaluate(factor.expression, columns, shard.n_rows)
        is_missing = raw.missing().any()
        if not is_missing:
            changed[factor.name] = factor.values(raw.take(np.ones(shard.n_rows, bool)), shard.n_threads)
        if is_missing or (isinstance(factor, Categorical) and changed[factor.name][0].min() < 0):
            raise ValueError(f"{factor.name!r} has no value that the fit knows once {variable!r} is changed.")
    return changed
