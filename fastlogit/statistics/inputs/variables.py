"""A model's variables: their names, their values, and the factors and columns that each one reaches."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.factors import Categorical, Factor, Numeric, Values
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.slopes import Slopes


def variable_names(encoder: Encoder) -> list[str]:
    """Without a formula, each column is a variable."""
    return encoder.variables if isinstance(encoder, FormulaEncoder) else encoder.names


def resolve(encoder: Encoder, name: str) -> str:
    """The variable that a user means. `C(x)` stands for x, and a computed factor such as `I(x > 0)` for itself."""
    if isinstance(encoder, FormulaEncoder) and isinstance(name, str) and name in encoder.factors:
        factor = encoder.factors[name]
        return factor.variables[0] if factor.expression.is_variable else name
    names = variable_names(encoder)
    if not isinstance(name, str) or name not in names:
        raise ValueError(f"{name!r} is not among the model's variables: {names[:30]}.")
    return name


def values_of(encoder: Encoder, shard: Shard, variable: str) -> pd.Series:
    """It has gaps where a term filled them in."""
    if isinstance(encoder, FormulaEncoder):
        return shard.encoded.variables[variable]
    return pd.Series(columns_of(shard.design, [encoder.names.index(variable)], shard.n_threads)[:, 0], copy=False)


def labelling_factor(encoder: Encoder, name: str) -> Categorical | None:
    """The categorical factor that has this name, or that takes this variable's values as its levels."""
    factors = encoder.factors.values() if isinstance(encoder, FormulaEncoder) else []
    for factor in factors:
        is_own = factor.name == name or (factor.expression.is_variable and factor.variables == [name])
        if is_own and isinstance(factor, Categorical):
            return factor
    return None


def shared_variables(encoder: FormulaEncoder) -> set[str]:
    """The variables that more than one factor uses. A mark such as `z.isna()` does not change with its variable."""
    users = [each for each in encoder.factors.values() if not marks_gaps(each)]
    counts = Counter(name for factor in users for name in factor.variables)
    return {name for name, count in counts.items() if count > 1}


def marks_gaps(factor: Factor) -> bool:
    return isinstance(factor, Numeric) and factor.is_boolean and factor.expression.is_gap_aware


def is_measured(encoder: FormulaEncoder, variables: Mapping[str, pd.Series], variable: str) -> bool:
    """Whether it holds numbers that no factor takes as labels."""
    return variables[variable].dtype.kind in "biuf" and labelling_factor(encoder, variable) is None


def columns_using(encoder: Encoder, variable: str) -> list[int]:
    if not isinstance(encoder, FormulaEncoder):
        return [encoder.names.index(variable)]
    users = {name for name, factor in encoder.factors.items() if variable in factor.variables}
    return [column for term in encoder.terms.values() if term.factors & users for column in term.columns]


def columns_by_variable(encoder: Encoder) -> dict[str, list[int]]:
    """The main-effect columns of each variable that a formula turns into levels or a curve.

    One that only changes its units, as in `scale(x)`, is left out: that coefficient is not the variable's own.
    """
    if not isinstance(encoder, FormulaEncoder):
        return {}
    found: dict[str, list[int]] = {}
    for name, factor in encoder.factors.items():
        if name in encoder.terms and len(factor.variables) == 1:
            found.setdefault(factor.variables[0], []).extend(encoder.terms[name].columns)
    return {name: own for name, own in found.items() if len(own) > 1 or labelling_factor(encoder, name) is not None}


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
